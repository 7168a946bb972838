package coverage

import (
	"slices"
	"strings"
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/viewtest"
	"github.com/trellisc/trellisc/ir"
)

func compiled(t *testing.T, file, name string) *ir.View {
	t.Helper()
	views := viewtest.Compile(t, read(t, "testdata/schema.sql"), read(t, "testdata/views/"+file+".sql")).Program.Views
	at := slices.IndexFunc(views, func(v *ir.View) bool { return v.Name.Name == name })
	if at < 0 {
		t.Fatalf("%s has no view %s", file, name)
	}
	return views[at]
}

func nodesOf[T ir.Node](view *ir.View) (nodes []T) {
	for _, n := range view.Nodes {
		if match, ok := n.(T); ok {
			nodes = append(nodes, match)
		}
	}
	return nodes
}

func TestJoinsOnAlternativesHaveKeys(t *testing.T) {
	for _, name := range []string{"standings", "either_way", "tag_owners", "preserved_alternatives"} {
		for _, product := range nodesOf[*ir.Product](compiled(t, "choices", name)) {
			if len(ir.Columns(product.B.Feeds[0].Keys[:product.On]...)) == 0 {
				t.Errorf("in %s, %s meets every cell with every other", name, product.Label())
			}
		}
	}
}

func TestUnrelatedJoinsAreNotMultiplied(t *testing.T) {
	for _, product := range nodesOf[*ir.Product](compiled(t, "joins", "sibling_counts")) {
		if product.A.Source() == nil || product.B.Source() == nil {
			t.Errorf("%s joins the rows of another join", product.Label())
		}
	}
}

func TestUnreadJoinsKeepNothing(t *testing.T) {
	var tables []string
	for _, source := range compiled(t, "joins", "unread_joins").Sources {
		tables = append(tables, source.Table.Name)
	}
	if got := strings.Join(tables, " "); got != "people posts" {
		t.Errorf("the sources are %s", got)
	}
}

func TestSlidingWindowsMoveOnlyTheirEdges(t *testing.T) {
	for _, name := range []string{"ages", "with_parameters"} {
		timed := nodesOf[*ir.Timed](compiled(t, "clock", name))
		if len(timed) != 1 || len(timed[0].Readings) > 0 {
			t.Errorf("%s does not follow the clock by edges alone", name)
		}
	}
}
