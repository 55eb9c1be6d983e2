"""NCCL's variables: those that we record, and those that let ranks share a GPU."""

import os

from gpudyno.comm.group import Group

# A fixed list, since other variables may hold secrets.
_TUNING = """
    ALGO PROTO NET NET_PLUGIN TUNER_PLUGIN BUFFSIZE NTHREADS MIN_NCHANNELS MAX_NCHANNELS MIN_CTAS
    MAX_CTAS P2P_DISABLE P2P_LEVEL P2P_NET_CHUNKSIZE PXN_DISABLE SHM_DISABLE NVLS_ENABLE
    MNNVL_ENABLE COLLNET_ENABLE CUMEM_ENABLE CROSS_NIC NET_GDR_LEVEL NET_GDR_READ SOCKET_IFNAME
    SOCKET_NTHREADS NSOCKS_PERTHREAD IB_DISABLE IB_HCA IB_GID_INDEX IB_TC IB_SL IB_TIMEOUT
    IB_QPS_PER_CONNECTION IB_SPLIT_DATA_ON_QPS IB_ADAPTIVE_ROUTING IB_PCI_RELAXED_ORDERING
    TOPO_FILE
"""
_LOOPBACK = {
    "NCCL_NET": "Socket",
    "NCCL_NET_PLUGIN": "none",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": "1",
}


def tuning() -> dict[str, str]:
    """The variables of the list that are set."""
    names = (f"NCCL_{name}" for name in _TUNING.split())
    return {name: os.environ[name] for name in names if name in os.environ}


def allow_shared_gpus(group: Group) -> None:
    """NCCL refuses two ranks on one GPU, unless each seems to be a host of its own."""
    os.environ["NCCL_HOSTID"] = f"gpudyno-rank-{group.rank}"
    if len(set(group.hosts)) == 1:
        for name, value in _LOOPBACK.items():
            os.environ.setdefault(name, value)
