"""The sweeps that measure one node, under a launcher: each node's rank makes its own."""

from dataclasses import replace
from pathlib import Path

from gpudyno.cluster.local import LocalRank
from gpudyno.cluster.rank import Rank, node_name
from gpudyno.errors import UsageError
from gpudyno.runner.request import Request
from gpudyno.runner.sink import is_file


def for_this_node(request: Request) -> Request:
    """The request with files of this node's own. Ranks that share a node are refused."""
    if Rank.current().size == 1 or request.list_only:
        return request
    if (local := LocalRank.current()) and (local.number > 0 or (local.size or 1) > 1):
        raise UsageError(
            "this command measures a whole node, and several ranks there would slow each other: "
            "start one rank a node, as with srun --ntasks-per-node=1"
        )
    outputs = {
        kind: str(node_file(Path(target))) if is_file(target) else target
        for kind, target in request.outputs.items()
    }
    return replace(request, outputs=outputs)


def node_file(path: Path) -> Path:
    """Among several ranks, `run.n2.json` for `run.json`, so that no node replaces another's."""
    if Rank.current().size == 1 or node_name() in {*path.parts, *path.name.split(".")}:
        return path
    return path.parent / f"{path.stem}.{node_name()}{path.suffix}"
