package main

// captureMutants break the rules of logs and floors.
var captureMutants = []mutant{
	{"no_floor", core,
		"SELECT v.id, source, leaf, max(position) FROM", "SELECT v.id, source, leaf, '0/0'::pg_lsn FROM",
		left + "floor"},
	{"forget_slow_writers", core,
		"WHERE pg_visible_in_snapshot(xid, until));", "WHERE false);",
		"TestBuild/writers"},
	{"retire_under_slow_writer", core,
		"pg_snapshot_xmax(drained), trellis.in_progress(drained)", "pg_snapshot_xmax(drained), '{}'::xid8[]",
		"TestLogRetirement/slow_writer"},
	{"retire_under_build", core,
		"trellis.hidden(v, s.label, 'source'), s.stem || '_log');", "trellis.hidden(v, s.label, 'source'), s.stem || '_anchor');",
		"TestLogRetirement/slow_build"},
	// The basis of a recompute is its snapshot, whose pending changes it must leave to their pages.
	{"ignore_basis", core,
		"SELECT -_n AS _n%3$s FROM %4$s UNION ALL", "SELECT -_n AS _n%3$s FROM %4$s WHERE false UNION ALL",
		left + "release/a_and_own_cell"},
}
