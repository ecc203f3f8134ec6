"""The functions that the header declares, as native functions. `api_call` becomes `model_call`, and so on.

They are compiled for the oldest CPU of a family, and enter no other code until they have checked the CPU.
"""
