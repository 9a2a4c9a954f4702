# One p150 for ttnn's mock device, in tt-umd's cluster descriptor format. Two columns of cores are fused off.
arch: {0: blackhole}
chips: {}
chip_unique_ids: {0: 1}
chips_with_mmio: [{0: 0}]
ethernet_connections: []
harvesting:
  0:
    noc_translation: true
    harvest_mask: 0x3000
    dram_harvesting_mask: 0
    eth_harvesting_mask: 0x120
    pcie_harvesting_mask: 2
    l2cpu_harvesting_mask: 0
boards:
  - [{board_id: 0x41000000001}, {board_type: p150}, {chips: [0]}]
