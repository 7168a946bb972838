package main

// generatedMutants break the rules of a view's generated SQL.
var generatedMutants = []mutant{
	{"no_refill", sqlgen,
		`[]sql.Text{moved + " <> 0", `, `[]sql.Text{moved + " <> 0", "_batch.kind <> 'clear'", `,
		left + "cleared"},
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
}
