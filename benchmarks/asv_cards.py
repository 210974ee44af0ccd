"""An asv plugin. asv keeps results by machine, so here each GPU of a host counts as a machine of its own."""

import platform
import re

from asv.machine import Machine

from wfverify.backends import gpu


def setup() -> None:
    try:
        card = gpu.current()
    except gpu.Unavailable:
        return
    # The bus, unlike the index, does not depend on CUDA_VISIBLE_DEVICES.
    words = platform.node(), gpu.describe()["card"], card.xp.cuda.Device().pci_bus_id
    name = re.sub(r"[^A-Za-z0-9]+", "-", " ".join(words))
    defaults = Machine.get_defaults() | {"machine": name}
    Machine.hardcoded_machine_name = name
    Machine.get_defaults = staticmethod(defaults.copy)
