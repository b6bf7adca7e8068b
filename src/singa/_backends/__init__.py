"""The devices: memory, code generation and launch, one folder for each."""
