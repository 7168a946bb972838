package compiler

import (
	"fmt"
	"testing"

	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/compiler/internal/lower"
	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/compiler/internal/source"
	"github.com/trellisc/trellisc/ir"
)

// scans returns the reads of tables under r.
func scans(r plan.Rel) []*plan.Scan {
	if scan, ok := r.(*plan.Scan); ok {
		return []*plan.Scan{scan}
	}
	var found []*plan.Scan
	plan.Mapper{Input: func(input plan.Rel) plan.Rel {
		found = append(found, scans(input)...)
		return input
	}}.Node(r)
	return found
}

func TestTablesAndMaintainedViewsShowTheirIndexes(t *testing.T) {
	inFolder(t, "schema.sql", shop+"CREATE INDEX ON orders (amount, region, lower(region), id)",
		"view.sql", "CREATE VIEW totals AS SELECT count(*) AS n, region FROM orders GROUP BY region; CREATE VIEW above AS SELECT n FROM totals")
	c := &compilation{catalog: catalog.New(), files: map[string]*source.File{}}
	views, err := c.load(t.Context(), Input{Files: []string{"view.sql"}})
	if err != nil {
		t.Fatal(err)
	}
	var got string
	c.bindViews(views, func(view *plan.View) *ir.View {
		table := scans(view.Root)[0].Table
		got += fmt.Sprintln(table.Name.Name, table.Indexes)
		return lower.View(view, &c.problems)
	})
	expect(t, got, "orders [[0] [2 1]]\ntotals [[1]]\n")
}
