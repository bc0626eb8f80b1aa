"""Run each as `python -m benchmarks.NAME` from a checkout; docs/ quotes their output."""
