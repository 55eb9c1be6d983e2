"""The GPUs that CUDA_VISIBLE_DEVICES and its AMD cousins leave to a process."""

from collections.abc import Mapping, Sequence


def visible(mask: str | None, names: Sequence[Sequence[str]]) -> list[int]:
    """The positions that a mask selects. Each GPU has names, of which a unique start suffices.

    As in CUDA, no mask is all, an empty one is none, and the first invalid entry ends the list.
    """
    if mask is None:
        return list(range(len(names)))
    chosen: list[int] = []
    for entry in (part.strip().lower() for part in mask.split(",")):
        if entry.isdecimal():
            matches = [int(entry)] if int(entry) < len(names) else []
        else:
            start = entry.partition("/")[0].replace("mig-gpu-", "gpu-")  # the older MIG form
            matches = [
                position
                for position, own in enumerate(names)
                if start and any(name.lower().startswith(start) for name in own)
            ]
        if len(matches) != 1:
            break
        chosen += matches
    return list(dict.fromkeys(chosen))


def hip_masks(environment: Mapping[str, str]) -> tuple[str | None, str | None]:
    """ROCR's mask, and HIP's, which counts within what that leaves."""
    outer = environment.get("ROCR_VISIBLE_DEVICES")
    inner = environment.get("HIP_VISIBLE_DEVICES", environment.get("CUDA_VISIBLE_DEVICES"))
    return outer, None if inner == outer else inner  # Slurm sets both to one list, meant once


def visible_to_hip(environment: Mapping[str, str], uuids: Sequence[str]) -> list[int]:
    """The positions that both masks leave."""
    outer, inner = hip_masks(environment)
    left = visible(outer, [[uuid] for uuid in uuids])
    return [left[position] for position in visible(inner, [[uuids[gpu]] for gpu in left])]
