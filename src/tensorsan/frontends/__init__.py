"""The sanitizer inside pytest and IPython. `pytest_plugin` and `ipython` import these only when asked to."""
