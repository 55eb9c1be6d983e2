"""NVIDIA GPUs, through the driver API. Imported only where there is one."""
