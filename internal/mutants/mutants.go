package main

// A mutant breaks one rule by replacing some text, which must occur exactly once in its folder.
type mutant struct {
	name     string
	folder   string
	old, new string
	// catcher is a -run pattern of tests in internal/interleave, one of which must fail.
	catcher string
}

const (
	core   = "emit/core"
	sqlgen = "emit/internal/sqlgen"
	lower  = "compiler/internal/lower"

	left = "TestJoins/left_by_both/"
)

var mutants = []mutant{
	// Truncates.
	{"truncate_shares_lock_row", core,
		"trellis.lock_view(v.id, exclusive, wait", "trellis.lock_view(v.id, exclusive AND v.workers = 1, wait",
		left + "truncates/b_and_a"},
	{"no_refill", sqlgen,
		`[]sql.Text{moved + " <> 0", `, `[]sql.Text{moved + " <> 0", "_batch.kind <> 'clear'", `,
		left + "cleared"},
	{"no_floor", core,
		"SELECT v.id, source, leaf, max(position) FROM", "SELECT v.id, source, leaf, '0/0'::pg_lsn FROM",
		left + "floor"},
	{"no_barrier", core,
		"AND id <= g.id AND barrier AND NOT drained", "AND id = g.id AND barrier AND NOT drained",
		left + "barrier"},

	// Pages side by side.
	{"no_j_lock", core,
		"batch.concurrent := true;", "batch.concurrent := false;",
		left + "pages/fact_and_move"},
	{"j_rows_made_but_not_locked", sqlgen,
		"DO UPDATE SET _matches = j._matches WHERE false;", "DO NOTHING;",
		left + "pages/fact_and_move"},
	// The lock comes between the two halves, so a change of b has read P without it.
	{"read_before_lock", sqlgen,
		"lock, j.half(j.b, j.a),", "j.half(j.b, j.a), lock,",
		left + "pages/fact_and_move"},
	{"one_delta_per_cell", sqlgen,
		`"unnest(_from_b || _from_a) AS d"`,
		`"(SELECT DISTINCT ON (" + sql.Commas(s.of("u", s.keyColumns())) + ") * FROM unnest(_from_b || _from_a) AS u) AS d"`,
		left + "pages/both_sides"},
	{"fold_past_a_slow_page", core,
		"AND NOT EXISTS (SELECT FROM trellis.segment WHERE view = view_id AND id < g.id AND NOT drained)", "",
		"TestLogRetirement/slow_page"},
	{"one_worker_shares_lock_row", core,
		"trellis.lock_view(v.id, exclusive, wait", "trellis.lock_view(v.id, exclusive AND v.workers > 1, wait",
		"TestOneWorker"},
	{"pages_pass_operators", core,
		"ELSIF pg_try_advisory_xact_lock_shared(queue, view_id) THEN", "ELSE",
		"TestPagesLetOperatorsIn"},

	// Logs and builds.
	{"forget_slow_writers", core,
		"WHERE pg_visible_in_snapshot(xid, until));", "WHERE false);",
		"TestBuild/writers"},
	{"retire_under_slow_writer", core,
		"pg_snapshot_xmax(drained), trellis.in_progress(drained)", "pg_snapshot_xmax(drained), '{}'::xid8[]",
		"TestLogRetirement/slow_writer"},
	{"retire_under_build", core,
		"trellis.hidden(v, s.label, 'source'), s.stem || '_log');", "trellis.hidden(v, s.label, 'source'), s.stem || '_anchor');",
		"TestLogRetirement/slow_build"},
	{"collect_under_page", core,
		"exclusive => v.littered", "exclusive => false",
		"TestZeroCollection/slow_page"},
	{"late_build_snapshot", core,
		"SET drained = snapshot, sealed = snapshot", "SET drained = pg_current_snapshot(), sealed = pg_current_snapshot()",
		"TestBuild/writers"},
	{"wait_for_sources", core,
		"IN ACCESS SHARE MODE NOWAIT", "IN ACCESS SHARE MODE",
		"TestReadersOfSourcesAndTruncate/build"},

	// Recomputes and releases.
	{"skip_recompute", core,
		"PERFORM trellis.recompute_keys(v, s, trellis.key_scope(v, s, keys), images);", "NULL;",
		"TestRecompute"},
	{"release_does_nothing", core,
		"PERFORM trellis.release_keys(v, relation, key);", "NULL;",
		left + "release/a_and_other_side"},
	{"release_takes_no_j_lock", core,
		"batch.concurrent := v.concurrent AND v.workers > 1;", "batch.concurrent := false;",
		left + "release/a_and_other_side"},
	{"no_fence", core,
		"PERFORM FROM trellis.fence WHERE view = v.id FOR UPDATE;", "",
		left + "release/two_releases"},
	// The basis of a recompute is its snapshot, whose pending changes it must leave to their pages.
	{"ignore_basis", core,
		"SELECT -_n AS _n%3$s FROM %4$s UNION ALL", "SELECT -_n AS _n%3$s FROM %4$s WHERE false UNION ALL",
		left + "release/a_and_own_cell"},
	{"recompute_over_truncate", core,
		"IF EXISTS (SELECT FROM trellis.pending_markers(v.id)) THEN", "IF false THEN",
		left + "release/a_and_truncate"},

	// Stacks.
	{"upper_product_takes_no_j_lock", sqlgen,
		"lock := sql.If(j.view.Concurrent,", "lock := sql.If(j.view.Concurrent && j.A.Source() != nil && j.B.Source() != nil,",
		"TestStacks/three_left/pages"},
	{"extremes_side_by_side", lower,
		"l.view.Concurrent = l.view.Concurrent && keyedByGroup(target)", "l.view.Concurrent = keyedByGroup(target)",
		"TestStacksThatTakeTurns/extremes"},
	{"keyless_side_by_side", lower,
		"l.view.Concurrent && keyedByGroup(target)", "l.view.Concurrent",
		"TestStacksThatTakeTurns/keyless"},
	{"full_join_collects_owners", sqlgen,
		"j.half(j.a, j.b), collect,", `j.half(j.a, j.b), sql.If(j.a.counter != "", "DELETE FROM "+j.matches()+" WHERE _matches = 0;"), collect,`,
		"TestStacks/full_join/pages"},
	{"drain_chain_from_the_top", core,
		"ORDER BY max(depth) DESC", "ORDER BY max(depth)",
		"TestViewOverView"},
}
