package interleave

import "testing"

// A trigger on the target writes a source. Each scene's transaction has its id before another one commits, so its own snapshot counts it as seen.
func TestOwnWrites(t *testing.T) {
	t.Parallel()
	s := bare(t, `
		CREATE TABLE entries (g int, x int);
		CREATE TABLE alerts (g int);
		INSERT INTO entries VALUES (0, 1);`, `
		CREATE VIEW v AS SELECT g, s, n
		FROM (SELECT g, sum(100 / x) AS s FROM entries GROUP BY g) e LEFT JOIN (SELECT g, count(*) AS n FROM alerts GROUP BY g) a USING (g);`)
	s.exec(t, `
		CREATE FUNCTION alert() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO public.alerts VALUES (NEW.g); RETURN NULL; END';
		CREATE TRIGGER alert AFTER INSERT OR UPDATE ON v FOR EACH ROW WHEN (NEW.n IS NULL AND NEW.g > 0) EXECUTE FUNCTION alert()`)
	for _, c := range []struct{ name, before, own, answer, after string }{
		{"page", "INSERT INTO entries VALUES (1, 1)", page, "applied", ""},
		{"build", "INSERT INTO entries VALUES (2, 1);" + unbuild, page, "built", ""},
		{"build_with_a_bad_row", "INSERT INTO entries VALUES (3, 1), (0, 0);" + unbuild, page, "built", "DELETE FROM entries WHERE x = 0"},
		{"write_then_build", unbuild, "INSERT INTO entries VALUES (4, 1);" + page, "advanced", ""},
		{"write_then_page", "INSERT INTO entries VALUES (5, 1)", "INSERT INTO entries VALUES (5, 2);" + page, "applied", ""},
		{"page_then_recompute", "INSERT INTO entries VALUES (6, 1); SELECT trellis.recompute('v', 'alerts', '{\"g\": 6}')", page, "applied", ""},
		{"repair", unlogged("entries", "INSERT INTO entries VALUES (7, 1)"), "SELECT trellis.try_mending(" + viewID + ", true, NULL, NULL)", "t", ""},
	} {
		play(t, c.name, func(t *testing.T) {
			alerts := s.count(t, "alerts")
			s.exec(t, c.before)
			s.first.run(t, "BEGIN; SELECT pg_current_xact_id()")
			s.exec(t, "SELECT pg_current_xact_id()")
			s.first.start(c.own).expect(t, c.answer)
			s.first.run(t, "COMMIT")
			s.exec(t, c.after)
			s.drain(t)
			s.drain(t)
			if s.count(t, "alerts") == alerts {
				t.Fatal("the trigger did not fire")
			}
			s.Check(t)
		})
	}
}

func TestSnapshotsOfOneself(t *testing.T) {
	t.Parallel()
	s := bare(t, "CREATE TABLE t (x int);", "CREATE VIEW v AS SELECT sum(x) FROM t;")
	earlier := s.user.run(t, "BEGIN; SELECT pg_current_xact_id()")
	s.first.run(t, "BEGIN; SELECT pg_current_xact_id()")
	sees := `
		SELECT concat_ws(' ', pg_visible_in_snapshot(pg_current_xact_id(), seeing), pg_visible_in_snapshot(pg_current_xact_id(), blind),
		  pg_visible_in_snapshot('` + earlier + `', seeing), trellis.covers(seeing, present), trellis.covers(present, blind))
		FROM pg_current_snapshot() AS present, trellis.with_self(present) AS seeing, trellis.without_self(present) AS blind`
	s.first.start(sees).expect(t, "t f f t t")
	s.exec(t, "SELECT pg_current_xact_id()")
	s.first.start(sees).expect(t, "t f f t t")
}
