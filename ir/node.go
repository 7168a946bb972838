package ir

// Node is a step of maintenance.
type Node interface{ node() }

// Source is a table that a view reads.
type Source struct{ Table Name }
