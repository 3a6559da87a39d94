//! The wait-for graph, small enough to draw.
