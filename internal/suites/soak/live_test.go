//go:build soak

package soak

import (
	"fmt"
	"slices"

	"github.com/trellisc/trellisc/internal/testkit/script"
)

// fromChanges is what a live read did that used the view's table and its pending changes.
const fromChanges = "table and changes"

// readLive compares a live view with its query in one statement, and so in one snapshot.
func readLive(a *actor) (string, error) {
	a.tables.RLock()
	defer a.tables.RUnlock()
	name := oneOf(a.random, "live_listing", "live_by_tier")
	view := a.Views[slices.IndexFunc(a.Views, func(view script.View) bool { return view.Name == name })]
	found, err := a.texts(fmt.Sprintf(`
		WITH want AS (%[2]s), got AS (TABLE %[1]s)
		SELECT CASE WHEN trellis.why_query_runs(v) IS NULL THEN '%[3]s' ELSE 'query' END FROM trellis.view AS v WHERE live_view = '%[1]s'::regclass
		UNION ALL SELECT 'lacks ' || r::text FROM (TABLE want EXCEPT ALL TABLE got) AS r
		UNION ALL SELECT 'has ' || r::text FROM (TABLE got EXCEPT ALL TABLE want) AS r`, name, view.Query, fromChanges))
	if err != nil {
		return "", err
	}
	if len(found) != 1 {
		return "", fmt.Errorf("%w: %s differs from its query: %v", errWrong, name, found)
	}
	return found[0], nil
}
