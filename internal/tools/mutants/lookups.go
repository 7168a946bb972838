package main

// lookupMutants break the rules by which a lookup tells a source's past from its present.
var lookupMutants = []mutant{
	{"lookup_keeps_pending_rows", sqlgen,
		"SELECT NULL::bigint, {columns} FROM {pending}\n", "SELECT NULL::bigint, {columns} FROM {pending} WHERE false\n",
		"TestWriterBetweenSnapshotAndLookup/looked_up"},
	{"lookup_keeps_held_rows", sqlgen,
		"UNION ALL SELECT NULL, {columns} FROM {held};", "UNION ALL SELECT NULL, {columns} FROM {held} WHERE false;",
		"TestLookupsLeaveOutHeldRows/looked_up"},
	{"lookup_keeps_staged_rows", sqlgen,
		"FROM {staged} WHERE (_id < _batch.first_id) IS NOT TRUE;", "FROM {staged} WHERE false;",
		"TestBisectionWithLookups/looked_up"},
	{"lookup_drops_applied_rows", sqlgen,
		"FROM {staged} WHERE (_id < _batch.first_id) IS NOT TRUE;", "FROM {staged};",
		"TestBisectionWithLookups/looked_up"},
	{"prefix_has_no_margin", sqlgen,
		"_wanted + coalesce(_arrived._n, 0)", "_wanted",
		"TestEndsLieBehindHeldRows/looked_up"},
	{"sources_are_not_locked", sqlgen,
		`"LOCK"+sql.List(anchors)+" IN ACCESS SHARE MODE NOWAIT;",`, `sql.If(false, sql.List(anchors)),`,
		"TestTruncateBesideAPage/looked_up"},
	{"page_waits_for_sources", sqlgen,
		`sql.List(anchors)+" IN ACCESS SHARE MODE NOWAIT;"`, `sql.List(anchors)+" IN ACCESS SHARE MODE;"`,
		"TestPageDoesNotWaitForATruncate/looked_up"},
	{"past_is_not_required", core,
		"WHERE v.id = batch.view AND v.built AND EXISTS (SELECT FROM trellis.lookup", "WHERE false AND EXISTS (SELECT FROM trellis.lookup",
		"TestTruncateBesideAPage/looked_up"},
	{"partitions_change_under_page", sqlgen,
		"PERFORM trellis.require_past(_batch);  --", "--",
		"TestPartitionsChangeBesideAPage/look_up"},
}

const (
	seeds = "TestTargetsEqualTheirQueries/"
	// liveSeeds are some of those whose views are live.
	liveSeeds = seeds + "core/^[13579]$"
)

// liveMutants break the rules of live reads.
var liveMutants = []mutant{
	{"live_misses_own_writes", core,
		"THEN array_append(finished, own) ELSE finished END", "THEN finished ELSE finished END",
		liveSeeds},
	{"live_keeps_removed_rows", sqlgen,
		"t._row NOT IN (SELECT unnest(_removed) FROM pending)", "true",
		liveSeeds},
	{"live_trusts_any_source", core,
		"coalesce(reason, trellis.distrust(v))", "reason",
		liveSeeds},
}
