"""The maths of V-MPO: pure torch with fixed shapes. Nothing in an update waits for the device."""
