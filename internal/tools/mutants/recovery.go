package main

// recoveryMutants break the rules of builds, recomputes and releases.
var recoveryMutants = []mutant{
	{"late_build_snapshot", core,
		"PERFORM trellis.mark_built(v.id, snapshot);", "PERFORM trellis.mark_built(v.id, pg_current_snapshot());",
		"TestBuild/writers"},
	{"skip_recompute", core,
		"PERFORM trellis.recompute_keys(v, s, trellis.key_scope(v, s, keys || (trellis.stray_rows(v, s)).images), images);", "NULL;",
		"TestRecompute"},
	{"release_does_nothing", core,
		"PERFORM trellis.release_held(v, relation, key);", "NULL;",
		left + "release/a_and_other_side"},
	{"release_takes_no_j_lock", core,
		"batch.concurrent := v.concurrent AND v.workers > 1;", "batch.concurrent := false;",
		left + "release/a_and_other_side"},
	{"no_fence", core,
		"PERFORM FROM trellis.fence WHERE view = v.id FOR UPDATE;", "",
		left + "release/two_releases"},
	{"recompute_over_truncate", core,
		"IF EXISTS (SELECT FROM trellis.pending_markers(v.id)) THEN", "IF false THEN",
		left + "release/a_and_truncate"},
}
