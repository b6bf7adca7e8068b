"""`python -m support.simulated_card MODULE ARGUMENTS...` runs a module with two simulated cards."""

import os
import runpy
import sys
import sysconfig

from support.simulated_card import install

if sys.argv[1] != "--hidden":  # start again, where the loader finds no system toolkit
    loader = ["/lib64/ld-linux-x86-64.so.2", "--inhibit-cache"]
    loader += ["--library-path", sysconfig.get_config_var("LIBDIR")]
    again = [sys.executable, "-m", __package__, "--hidden", *sys.argv[1:]]
    os.execv(loader[0], loader + again)

install(cards=2)
del sys.argv[:2]
runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
