package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

const (
	keyless = "CREATE VIEW big_scores AS SELECT player, points FROM scores WHERE points >= 30;"
	seed    = "INSERT INTO scores (player, points) VALUES ('ann', 30), ('bob', 20), ('cat', 10);"
	swap    = "UPDATE scores SET points = 25 WHERE player = 'cat'"
	drain   = "CALL trellis.drain()"

	record = `
CREATE TABLE events (id integer GENERATED ALWAYS AS IDENTITY, event text);
CREATE FUNCTION record_event() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  INSERT INTO public.events (event) VALUES (concat_ws(' ', TG_OP, OLD, NEW));
  RETURN NULL;
END $$;`

	// published is the operations that a subscriber is sent, by their initials.
	published = `
SELECT kind FROM pg_logical_slot_get_binary_changes('feed', NULL, NULL, 'proto_version', '1', 'publication_names', 'feed'),
  chr(get_byte(data, 0)) AS kind
WHERE kind IN ('I', 'U', 'D', 'T')`
)

// eventCases are what docs/recipes.md promises. Each starts from the seed, runs its statements and drains.
var eventCases = []struct {
	name, view string
	statements []string
	want       []string
}{
	{"a new key", "standings", []string{"INSERT INTO scores (player, points) VALUES ('dan', 5)"}, []string{"INSERT (dan,5,4)"}},
	{"a key that goes", "standings", []string{"DELETE FROM scores WHERE player = 'cat'"}, []string{"DELETE (cat,10,3)"}},
	{"two writes to a key", "standings", []string{"UPDATE scores SET points = 11 WHERE player = 'cat'", "UPDATE scores SET points = 12 WHERE player = 'cat'"},
		[]string{"UPDATE (cat,10,3) (cat,12,3)"}},
	{"a key that changes", "standings", []string{"UPDATE scores SET player = 'cy' WHERE player = 'cat'"}, []string{"DELETE (cat,10,3)", "INSERT (cy,10,3)"}},
	{"a write that changes nothing", "standings", []string{"INSERT INTO scores (player, points) VALUES ('ann', 0)"}, nil},
	{"a change without a key", "big_scores", []string{"UPDATE scores SET points = 31 WHERE player = 'ann'"}, []string{"DELETE (ann,30)", "INSERT (ann,31)"}},
	{"copies without a key", "big_scores", []string{"INSERT INTO scores (player, points) VALUES ('ann', 30), ('ann', 30)"}, []string{"INSERT (ann,30)", "INSERT (ann,30)"}},
	{"a rebuild", "standings", []string{"CALL trellis.rebuild('standings')"}, nil},
	{"a rebuild without a key", "big_scores", []string{"CALL trellis.rebuild('big_scores')"}, nil},
	{"a rebuild with changes pending", "standings", []string{"UPDATE scores SET points = 11 WHERE player = 'cat'", "CALL trellis.rebuild('standings')"},
		[]string{"UPDATE (cat,10,3) (cat,11,3)"}},
	{"a repair of nothing", "standings", []string{"CALL trellis.repair('standings')"}, nil},
	{"a repair of a row", "standings", []string{
		"SELECT trellis.lock_view(id, exclusive => true, wait => true) FROM trellis.view; UPDATE standings SET points = 99 WHERE player = 'cat'",
		"CALL trellis.repair('standings')",
	}, []string{"UPDATE (cat,10,3) (cat,99,3)", "UPDATE (cat,99,3) (cat,10,3)"}},
	{"a truncated source", "standings", []string{"TRUNCATE scores"}, []string{"DELETE (ann,30,1)", "DELETE (bob,20,2)", "DELETE (cat,10,3)"}},
	{"a truncate and its import", "standings", []string{"TRUNCATE scores;" + strings.Replace(seed, "10", "11", 1)}, []string{"UPDATE (cat,10,3) (cat,11,3)"}},
	{"a truncate and its import without a key", "big_scores", []string{"TRUNCATE scores;" + seed}, nil},
	{"a truncated view", "standings", []string{"TRUNCATE standings"}, []string{"TRUNCATE", "INSERT (ann,30,1)", "INSERT (bob,20,2)", "INSERT (cat,10,3)"}},
	{"a swap", "standings", []string{swap}, []string{"UPDATE (bob,20,2) (bob,20,3)", "UPDATE (cat,10,3) (cat,25,2)"}},
	{"a swap under a unique index", "standings", []string{"CREATE UNIQUE INDEX one_place ON standings (place)", swap, drain, "DROP INDEX one_place"},
		[]string{"DELETE (bob,20,2)", "DELETE (cat,10,3)", "INSERT (bob,20,3)", "INSERT (cat,25,2)"}},
	{"a swap and another change under a unique index", "standings", []string{
		"CREATE UNIQUE INDEX one_place ON standings (place)", swap, "UPDATE scores SET points = 31 WHERE player = 'ann'", drain, "DROP INDEX one_place",
	}, []string{"DELETE (ann,30,1)", "DELETE (bob,20,2)", "DELETE (cat,10,3)", "INSERT (ann,31,1)", "INSERT (bob,20,3)", "INSERT (cat,25,2)"}},
	{"a swap and a rebuild under a unique index", "standings", []string{
		"CREATE UNIQUE INDEX one_place ON standings (place)", swap, "CALL trellis.rebuild('standings')", "DROP INDEX one_place",
	}, []string{"DELETE (bob,20,2)", "DELETE (cat,10,3)", "INSERT (bob,20,3)", "INSERT (cat,25,2)"}},
	{"a swap under a deferrable constraint", "standings", []string{
		"ALTER TABLE standings ADD CONSTRAINT one_place UNIQUE (place) DEFERRABLE", swap, drain, "ALTER TABLE standings DROP CONSTRAINT one_place",
	}, []string{"UPDATE (bob,20,2) (bob,20,3)", "UPDATE (cat,10,3) (cat,25,2)"}},
}

func initials(events []string) (letters []string) {
	for _, event := range events {
		letters = append(letters, event[:1])
	}
	return letters
}

func TestEventsOfATriggerAndAPublication(t *testing.T) {
	t.Parallel()
	// Making a slot waits for every transaction on the server, so the test has its own.
	db := pgtest.Cluster(t).Database(t)
	db.Exec(t, schema+record+"CREATE PUBLICATION feed")
	f := viewtest.Install(t, db, schema, standings+keyless)
	subscriber := db.ConnectSuper(t)
	db.ExecSuper(t, "SELECT pg_create_logical_replication_slot('feed', 'pgoutput')")

	for _, c := range eventCases {
		t.Run(c.name, func(t *testing.T) {
			f.Step(t, "DELETE FROM scores;"+seed)
			pgtest.Values[string](t, subscriber, published)
			f.Exec(t, strings.ReplaceAll(`
				DELETE FROM events;
				CREATE TRIGGER each_row AFTER INSERT OR UPDATE OR DELETE ON {view} FOR EACH ROW EXECUTE FUNCTION record_event();
				CREATE TRIGGER emptied AFTER TRUNCATE ON {view} EXECUTE FUNCTION record_event();
				ALTER PUBLICATION feed SET TABLE {view}`, "{view}", c.view))
			defer f.Exec(t, "DROP TRIGGER each_row ON "+c.view+"; DROP TRIGGER emptied ON "+c.view)
			for _, statement := range c.statements {
				f.Exec(t, statement)
			}
			f.Drain(t)
			f.Check(t)

			// The kinds of event come in an order, but the rows of one kind do not.
			got := pgtest.Values[string](t, f.Pool, "SELECT event FROM events ORDER BY id")
			if !slices.Equal(initials(got), initials(c.want)) || !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(c.want))) {
				t.Errorf("a trigger sees %q, want %q", got, c.want)
			}
			f.Exec(t, "DELETE FROM events") // This commit flushes the WAL, which a slot reads only that far.
			if sent := pgtest.Values[string](t, subscriber, published); !slices.Equal(sent, initials(c.want)) {
				t.Errorf("a subscriber is sent %q, want %q", sent, initials(c.want))
			}
		})
	}

	t.Run("a version with a new column", func(t *testing.T) {
		f.Step(t, "DELETE FROM scores;"+seed)
		f.Exec(t, "DELETE FROM events; CREATE TRIGGER each_row AFTER INSERT OR UPDATE OR DELETE ON standings FOR EACH ROW EXECUTE FUNCTION record_event()")
		wider := viewtest.Install(t, db, schema, strings.Replace(standings, "AS place", "AS place, count(*) AS games", 1))
		wider.Exec(t, "CALL trellis.settle(ARRAY['public.standings'])")
		wider.Step(t, "UPDATE scores SET points = 11 WHERE player = 'cat'")
		if got := pgtest.Values[string](t, f.Pool, "SELECT event FROM events"); !slices.Equal(got, []string{"UPDATE (cat,10,3,1) (cat,11,3,1)"}) {
			t.Errorf("a trigger sees %q, want only the update after the switch", got)
		}
	})
}
