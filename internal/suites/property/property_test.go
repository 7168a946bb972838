package property_test

import (
	"context"
	"flag"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/trellisc/trellisc/internal/suites/property"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
)

var (
	firstSeed  = flag.Uint64("seed", 1, "the first seed")
	seedCount  = flag.Uint64("seeds", 0, "how many seeds to run in each tier; 0 for a quick run")
	shrinkTime = flag.Duration("shrink", time.Minute, "how long to spend shrinking a failure")
	maxShrunk  = flag.Int64("shrunk", 2, "how many failures to shrink and print")
	liveCase   = flag.Bool("live", false, "run the case file with live views")
	caseFile   = flag.String("case", "", "a case file to run in place of generated cases")
)

var quickSeeds = map[property.Tier]uint64{property.Core: 16, property.Wide: 16, property.Repair: 18}

var failures atomic.Int64

// eachSeed runs a subtest named TIER/SEED for each generated case.
func eachSeed(t *testing.T, run func(*testing.T, property.Tier, uint64)) {
	for _, tier := range property.Tiers {
		count := *seedCount
		if count == 0 {
			count = quickSeeds[tier]
		}
		for seed := *firstSeed; seed < *firstSeed+count; seed++ {
			t.Run(fmt.Sprintf("%s/%d", tier, seed), func(t *testing.T) {
				t.Parallel()
				run(t, tier, seed)
			})
		}
	}
}

func TestTargetsEqualTheirQueries(t *testing.T) {
	if *caseFile != "" {
		text, err := os.ReadFile(*caseFile)
		if err != nil {
			t.Fatal(err)
		}
		run := maintained
		if *liveCase {
			run = live
		}
		if f := withTrial(t.Context(), pgtest.Database(t), string(text), run); f != nil {
			t.Fatal(f)
		}
		return
	}
	eachSeed(t, func(t *testing.T, tier property.Tier, seed uint64) {
		db := pgtest.Database(t)
		run := maintained
		// Where a row is bad the query fails, and so does a live read.
		if seed%2 == 1 && tier != property.Repair {
			run = live
		}
		try(t, db, seed, lively(t, db, tier, seed), run)
	})
}

// lively returns the first variant of a seed whose writes often change the view's rows.
// A few dull cases get through, since a view that must stay empty is worth testing too.
func lively(t *testing.T, db *pgtest.DB, tier property.Tier, seed uint64) (draft property.Draft) {
	const variants, enough = 4, 2
	for variant, changes := 0, 0; variant < variants && changes < enough; variant++ {
		draft = property.Generate(tier, seed, variant)
		try(t, db, seed, draft, func(ctx context.Context, r *trial) *failure {
			defer func() { changes = r.changes }()
			return plain(ctx, r)
		})
		if t.Failed() {
			t.Fatal("the fault is in the generator")
		}
	}
	return draft
}

// try runs a generated case and, if it fails, prints the smallest case found that fails in the same way.
func try(t *testing.T, db *pgtest.DB, seed uint64, draft property.Draft, run func(context.Context, *trial) *failure) {
	first := withTrial(t.Context(), db, draft.String(), run)
	if first == nil {
		return
	}
	t.Errorf("%v\nrun again: go test ./internal/suites/property -run '%s$' -seed %d -seeds 1", first, t.Name(), seed)
	if failures.Add(1) > *maxShrunk {
		return
	}
	ctx, cancel := context.WithTimeout(t.Context(), *shrinkTime)
	defer cancel()
	last := first
	draft = draft.Shrink(ctx, func(text string) bool {
		if strings.Contains(text, "SELECT \n") {
			return false // A view with no columns is valid, but shows nothing of the fault.
		}
		f := withTrial(t.Context(), db, text, run)
		if f == nil || f.kind() != first.kind() {
			return false
		}
		last = f
		return true
	})
	t.Logf("shrunk: %v", last)
	// Not through the log, whose indentation would hide the section lines.
	fmt.Printf("\n%s\n", draft)
}
