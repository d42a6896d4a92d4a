import gc

gc.set_threshold(100_000)  # as the command line does, and before torch is imported
