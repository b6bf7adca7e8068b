"""What training leaves on disk: the folder's files and formats, and its report."""
