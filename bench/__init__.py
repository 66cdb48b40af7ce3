"""Benchmarks and studies. Run each as a module, such as `python -m bench.speed`."""
