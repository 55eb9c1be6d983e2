"""NCCL's collectives among the GPUs of a node or a job."""
