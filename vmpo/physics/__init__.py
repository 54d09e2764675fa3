"""MuJoCo's step as vector code, with one simulation in each SIMD lane. It knows nothing of RL.

The formulas are ordinary Python over `Lanes`. They run once, to be recorded and compiled for one model.
docs/physics.md follows a step through the files.
"""
