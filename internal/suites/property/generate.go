// Package property generates schemas, views and histories of writes from a seed, and shrinks those that fail.
//
// Every view it makes has one right answer. Orders are total, float sums are exact, and no output
// depends on which of two equal values (1.0 and 1.00) PostgreSQL happens to pick.
package property

import (
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"strings"
)

// Tier is a family of generated cases.
type Tier string

// The tiers.
const (
	Core   Tier = "core"   // one or two tables under COUNT, SUM and AVG
	Wide   Tier = "wide"   // every supported construct, nested
	Repair Tier = "repair" // either of those, with rows that the view cannot evaluate
)

// Tiers lists all tiers.
var Tiers = []Tier{Core, Wide, Repair}

// The headers that a generated case adds to the conformance format.
const (
	// BadHeader is a query for the query that tells whether any row now stored could fail the view's expressions.
	// It reads the catalog, so it stays right when shrinking removes a table.
	BadHeader = "bad"
	// HoldsHeader is present if the view's query can fail only on something that must then be held.
	HoldsHeader = "holds"
	// SessionHeader is a statement for every session to run first.
	SessionHeader = "session"
)

type generator struct {
	*rand.Rand
	wide, repair bool
	tables       []*table
	// read has a table for each time that a query reads it.
	read []*table
	// named are the CTEs and views in reach, and unread those that the next FROM items must read.
	named, unread []relation
	// budget is how many more FROM items may be added by choice.
	budget int
	serial int
	// zoned is set once an expression depends on the time zone.
	zoned bool
	// views are the maintained views.
	views []*view
}

// view is a maintained view, with tables that its query reads.
type view struct {
	name    string
	sources []*table
}

// Generate returns a case in the conformance format. The same arguments give the same case.
// Each variant of a seed is an unrelated case, for callers that pass over dull ones.
func Generate(tier Tier, seed uint64, variant int) Draft {
	stream := fnv.New64a()
	_, _ = fmt.Fprint(stream, tier, variant) // A hash accepts every write.
	g := &generator{Rand: rand.New(rand.NewPCG(seed, stream.Sum64())), repair: tier == Repair}
	g.wide = tier == Wide || g.repair && g.chance(35)

	schema := g.schema()
	if g.wide && g.chance(15) {
		schema += g.namedView("plain", nil)
	}
	views := g.maintainedViews()

	var text strings.Builder
	fmt.Fprintf(&text, "-- about: generated from seed %d\n-- needs: %s\n-- compare: text\n", seed, tier)
	if g.chance(85) {
		// On tables this small, every page would otherwise give way to a build.
		fmt.Fprintf(&text, "-- %s: SET trellis.force_incremental = on\n", SessionHeader)
	}
	if g.repair {
		fmt.Fprintf(&text, "-- %s: %s\n", BadHeader, badRowsQuery())
		if !g.wide {
			fmt.Fprintf(&text, "-- %s: what fails\n", HoldsHeader)
		}
	}
	fmt.Fprintf(&text, "-- schema\n%s-- view\n%s-- data\n%s%s", schema, views, g.data(), g.history())
	return Draft(text.String())
}

func (g *generator) maintainedViews() string {
	var text string
	if g.wide && g.chance(15) {
		text = g.namedView("below", g.maintain("below"))
	}
	if g.wide && g.chance(12) {
		text += g.repeatedRollup()
	}
	g.budget = 2 + g.IntN(5)
	top := request{depth: pick(g, 0, 1, 1, 2, 2, 3, 3), top: true, view: g.maintain("v")}
	text += "CREATE VIEW v AS\n" + g.query(top).sql + ";\n"
	if g.zoned {
		text = fmt.Sprintf("SET TIME ZONE '%s';\n", pick(g, "UTC", "America/New_York", "Asia/Kolkata")) + text
	}
	return text
}

func (g *generator) maintain(name string) *view {
	v := &view{name: name}
	g.views = append(g.views, v)
	return v
}

// namedView creates a view for the next query to read.
func (g *generator) namedView(name string, maintained *view) string {
	g.budget = g.IntN(3)
	body := g.query(request{depth: g.IntN(2), view: maintained})
	g.offer(relation{sql: name, columns: body.columns})
	return optional("CREATE VIEW " + name + " AS\n" + body.sql + ";\n")
}

func (g *generator) offer(r relation) {
	g.named = append(g.named, r)
	g.unread = append(g.unread, r)
}

// name returns a name that nothing else in the case has.
func (g *generator) name(prefix string) string {
	g.serial++
	return fmt.Sprint(prefix, g.serial)
}

func (g *generator) chance(percent int) bool { return g.IntN(100) < percent }

// maybe returns text, which shrinking may remove, or nothing.
func (g *generator) maybe(percent int, text string) string {
	if g.chance(percent) {
		return optional(text)
	}
	return ""
}

func pick[T any](g *generator, choices ...T) T { return choices[g.IntN(len(choices))] }

// some returns up to n of the choices, in random order.
func some[T any](g *generator, n int, choices []T) []T {
	var chosen []T
	for _, i := range g.Perm(len(choices))[:min(n, len(choices))] {
		chosen = append(chosen, choices[i])
	}
	return chosen
}

func each[T, U any](items []T, convert func(T) U) []U {
	converted := make([]U, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}

func commas(items []string) string { return strings.Join(items, ", ") }
