"""Made-up machines, in the XML that hwloc reads from HWLOC_XMLFILE.

A machine is a list of packages, a package a list of NUMA nodes, and a NUMA node a list of host
bridges. A bridge is a list of what lies behind it: GPU, the name of an adapter, or a list for a
PCIe switch. Each NUMA node has one CPU.
"""

import itertools
from pathlib import Path

GPU = "GPU"
VGA = "VGA"  # a server's console, which is no GPU


def _cpus(numbers):
    mask = f"{sum(1 << n for n in numbers):#x}"
    return " ".join(f'{p}{s}set="{mask}"' for s in ("cpu", "node") for p in ("", "complete_"))


def _device(item, buses):
    bus = next(buses)
    address = f'pci_busid="0000:{bus:02x}:00.0"'
    if isinstance(item, list):
        behind = "".join(_device(each, buses) for each in item)
        span = f'bridge_type="1-1" bridge_pci="0000:[{bus + 1:02x}-{next(buses):02x}]"'
        kind = 'pci_type="0604 [1000:c010] [0000:0000] 00"'
        return f'<object type="Bridge" {span} {address} {kind}>{behind}</object>'
    kind = {GPU: "0302 [10de:2330]", VGA: "0300 [1a03:2000]"}.get(item, "0207 [15b3:1021]")
    name = "" if item in (GPU, VGA) else f'<object type="OSDev" name="{item}" osdev_type="3"/>'
    return f'<object type="PCIDev" {address} pci_type="{kind} [0000:0000] 00">{name}</object>'


def _host_bridge(items, buses):
    first = next(buses)
    behind = "".join(_device(item, buses) for item in items)
    span = f'bridge_type="0-1" bridge_pci="0000:[{first:02x}-{next(buses):02x}]"'
    return f'<object type="Bridge" {span}>{behind}</object>'


def describe_machine(path: Path, packages, unplaced=()) -> dict[str, str]:
    """Returns the environment that shows it. `unplaced` are host bridges of no known package."""
    buses, cpus = itertools.count(), itertools.count()
    body = ""
    for index, nodes in enumerate(packages):
        numbers = [next(cpus) for _ in nodes]
        body += f'<object type="Package" os_index="{index}" {_cpus(numbers)}>'
        for cpu, bridges in zip(numbers, nodes, strict=True):
            body += f'<object type="Group" {_cpus([cpu])}>'
            for kind in "NUMANode", "PU":
                body += f'<object type="{kind}" os_index="{cpu}" {_cpus([cpu])}/>'
            body += "".join(_host_bridge(items, buses) for items in bridges) + "</object>"
        body += "</object>"
    body += "".join(_host_bridge(items, buses) for items in unplaced)
    machine = f'<object type="Machine" os_index="0" {_cpus(range(next(cpus)))}>{body}</object>'
    path.write_text(f'<topology version="2.0">{machine}</topology>\n')
    return {"HWLOC_XMLFILE": str(path)}
