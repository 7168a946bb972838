package property_test

import (
	"context"
	"strings"
	"testing"

	"github.com/trellisc/trellisc/internal/suites/conformance"
	"github.com/trellisc/trellisc/internal/suites/property"
	"github.com/trellisc/trellisc/internal/testkit/oracle"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/script"
)

// reorder reverses every table's physical order, and has the planner choose other plans.
const reorder = `
	SET LOCAL enable_hashagg = off; SET LOCAL enable_hashjoin = off; SET LOCAL enable_indexscan = off;
	DO $$ DECLARE source regclass; place tid; BEGIN
		FOR source IN SELECT oid FROM pg_class WHERE relnamespace = 'public'::regnamespace AND relkind = 'r' LOOP
			FOR place IN EXECUTE format('SELECT ctid FROM %s ORDER BY ctid DESC', source) LOOP
				EXECUTE format('UPDATE %s SET qty = qty WHERE ctid = $1', source) USING place;
			END LOOP;
		END LOOP;
	END $$`

// TestCasesHaveOneRightAnswer checks the generator against PostgreSQL alone.
func TestCasesHaveOneRightAnswer(t *testing.T) {
	const sessions = 2
	databases := make(chan *pgtest.DB, sessions)
	for range sessions {
		databases <- pgtest.Database(t)
	}
	eachSeed(t, func(t *testing.T, tier property.Tier, seed uint64) {
		db := <-databases
		defer func() { databases <- db }()
		try(t, db, seed, property.Generate(tier, seed, 0), plain)
	})
}

// plain runs a case with plain views, whose rows must not depend on the plan or on the order of the tables' rows.
func plain(ctx context.Context, r *trial) *failure {
	if _, err := r.worker.Exec(ctx, "SET jit = off;"+r.View); err != nil {
		return r.fail("create", err)
	}
	var before oracle.Result
	for i, step := range append([]string{""}, r.Steps...) {
		r.step = i
		if err := script.Run(ctx, r.writer.PgConn(), conformance.Writes(step)+";RESET ALL"); err != nil {
			return r.fail("write", err)
		}
		bad, err := r.hasBadRows(ctx)
		if err != nil {
			return r.fail("the case itself", err)
		}
		if bad {
			continue
		}
		result, err := r.readBothWays(ctx)
		if err != nil {
			return r.fail("compare", err)
		}
		if before.Columns != nil && oracle.Compare(before, result, r.Options()) != nil {
			r.changes++
		}
		before = result
	}
	return nil
}

func (r *trial) readBothWays(ctx context.Context) (oracle.Result, error) {
	first, err := oracle.Read(ctx, r.worker, "TABLE v")
	if err != nil {
		return first, err
	}
	if _, err := r.worker.Exec(ctx, "BEGIN;"+reorder); err != nil {
		return first, err
	}
	second, err := oracle.Read(ctx, r.worker, "TABLE v")
	if err != nil {
		return first, err
	}
	if _, err := r.worker.Exec(ctx, "ROLLBACK"); err != nil {
		return first, err
	}
	return first, oracle.Compare(first, second, r.Options())
}

func TestASeedAlwaysGivesTheSameCase(t *testing.T) {
	for _, tier := range property.Tiers {
		first, again, other := property.Generate(tier, 1, 0), property.Generate(tier, 1, 0), property.Generate(tier, 2, 0)
		if first != again || first == other {
			t.Errorf("%s: the case does not follow from the seed", tier)
		}
	}
}

func TestWideCasesUseEveryConstruct(t *testing.T) {
	var all strings.Builder
	for seed := range uint64(300) {
		c, err := conformance.Parse(property.Generate(property.Wide, seed, 0).String())
		if err != nil {
			t.Fatal(err)
		}
		all.WriteString(c.Schema + c.View)
	}
	for _, construct := range []string{
		"RIGHT JOIN", "FULL JOIN", "CROSS JOIN", "NATURAL", "USING", "LATERAL (", "unnest", "VALUES", "WITH cte", "plain AS", "below AS",
		"NOT EXISTS", "NOT IN (SELECT", "ANY (", "ALL (", "min(", "count(DISTINCT", "bool_and", "variance", "string_agg", "percentile_cont",
		"rank()", "lag(", "DISTINCT ON", "LIMIT", "WITH TIES", "UNION\n", "INTERSECT", "EXCEPT", "ROLLUP", "GROUPING SETS", "now()", "current_date",
		"ROLLUP (other)", ".essay", ".slogan", ".speck", "CREATE INDEX",
	} {
		if !strings.Contains(all.String(), construct) {
			t.Errorf("no view has %q", construct)
		}
	}
}

func TestRepairCasesUseEveryRemedy(t *testing.T) {
	var all strings.Builder
	for seed := range quickSeeds[property.Repair] {
		all.WriteString(property.Generate(property.Repair, seed+1, 0).String())
	}
	for _, part := range []string{
		"10 / ", "::integer", "* 2)", "DELETE FROM trellis_log.",
		"trellis.recompute(", "trellis.release(", "trellis.try_mending(", "trellis.repair(", "trellis.rebuild(",
	} {
		if !strings.Contains(all.String(), part) {
			t.Errorf("no case of a quick run has %q", part)
		}
	}
}

func TestShrinkKeepsWhatFails(t *testing.T) {
	draft := property.Draft("f(⟦a, ¦⟧⟦⟦g(b)¦b⟧, ¦⟧⟦c, ¦⟧∎)⟦ d¦⟧")
	if got := draft.String(); got != "f(a, g(b), c) d" {
		t.Errorf("the draft reads %q", got)
	}
	shrunk := draft.Shrink(t.Context(), func(text string) bool { return strings.Contains(text, "b") })
	if got := shrunk.String(); got != "f(b)" {
		t.Errorf("it shrinks to %q, want f(b)", got)
	}
}
