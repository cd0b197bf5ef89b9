//! Graphs, pools, streams, and the rest of the runtime and the driver.

crate::labelled::cases!("as_built", "cu", nvcc:
    driver_graph, graph_conditional, graph_memcpy_node, graph_memory, graph_nodes, memory_pools,
    runtime_queries, stream_values, virtual_memory,
);
