"""The maths of V-MPO: pure torch, fixed shapes, and nothing that waits for the device."""
