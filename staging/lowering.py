def with_globals_bound(module, translation):
    return module
