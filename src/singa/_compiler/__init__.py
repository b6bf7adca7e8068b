"""From a graph of ops to a plan of kernel launches. Nothing here knows a device.

`graph` builds and prunes, `fusion` joins light ops into loops, `reuse` lets results overwrite
what is dead, and `plan` has a back end lower each node and places the temporaries in an arena.
`ir` is the language of kernels, and `kernels` holds those that suit any device.
"""
