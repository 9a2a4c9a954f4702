# One n150 for ttnn's mock device, in tt-umd's cluster descriptor format. One row of cores is fused off.
arch: {0: wormhole_b0}
chips: {0: [0, 0, 0, 0]}
chip_unique_ids: {0: 1}
chips_with_mmio: [{0: 0}]
ethernet_connections: []
harvesting:
  0: {noc_translation: true, harvest_mask: 1}
boards:
  - [{board_id: 0x100018000000001}, {board_type: n150}, {chips: [0]}]
