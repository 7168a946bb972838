package lower

import (
	"slices"

	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/compiler/internal/scalar"
	"github.com/trellisc/trellisc/ir"
)

// reader is a side of a group, and the feeds that it has been dealt.
type reader struct {
	*cells
	// counts is set when it matters how often a row occurs, and not just whether it does.
	counts bool
	feeds  []ir.Feed
	// spelled lists the keys that have a cell for each spelling, though their equal values make one group.
	spelled []int
}

// connect lowers the input, and gives each side of the group its share of the answer.
func (g *grouping) connect(name string) {
	var others []*reader
	for _, p := range g.pools {
		others = append(others, &p.reader)
	}
	for _, d := range g.distincts {
		others = append(others, &d.reader)
	}
	for _, team := range g.teams(others) {
		g.deal(team)
	}
	g.mergeEnds()
	for _, p := range g.pools {
		label := name + "_values"
		if len(p.keys) > p.sealed {
			label = name + "_" + p.side.Keys[p.sealed].Name + "_values"
		}
		g.l.connect(p.side, p.feeds, label)
		g.Pools = append(g.Pools, p.Pool)
	}
	totals := g.totals.feeds
	for _, d := range g.distincts {
		totals = g.withDistinct(totals, d, name)
	}
	g.Totals = g.l.connect(g.totals.side, totals, name+"_totals")
	g.Labelled = g.Totals.Labelled
	if len(g.Pools)+len(g.totals.spelled) > 0 {
		g.l.addResults(g.Group, g.declared, g.totals.spelled, name)
	}
	g.l.add(g.Group)
}

// teams says which sides share one lowering of the input. All go with the totals, but for those
// that an unrelated join would multiply: counting a user's distinct posts must not pair each with every order.
func (g *grouping) teams(others []*reader) [][]*reader {
	teams, lacking := [][]*reader{{&g.totals}}, [][]*plan.Join{nil}
	for _, r := range others {
		rest, dropped := prune(g.plan.Input, r.asked())
		if r.counts || !multiplies(dropped, rest, g.totals.keys, r.asked()) {
			dropped = nil
		}
		if r.ends == nil && g.takesEnds() && isOneTable(g.plan.Input) {
			// Its values would tell apart the rows of which only the ends are kept.
			teams, lacking = append(teams, []*reader{r}), append(lacking, nil)
			continue
		}
		at := slices.IndexFunc(lacking, func(joins []*plan.Join) bool { return slices.Equal(joins, dropped) })
		if at < 0 {
			at, teams, lacking = len(teams), append(teams, nil), append(lacking, dropped)
		}
		teams[at] = append(teams[at], r)
	}
	return teams
}

// deal lowers the input once for all that a team keeps. Only its first side can have partials.
func (g *grouping) deal(team []*reader) {
	all := demand{partials: team[0].partials, ends: map[int]bool{}}
	places := map[*reader][]int{}
	for _, r := range team {
		for i, e := range r.asked() {
			greatest, isEnd := r.ends[i]
			places[r] = append(places[r], all.place(e, isEnd && g.takesEnds(), greatest))
		}
	}
	input := g.plan.Input
	if !slices.ContainsFunc(team, func(r *reader) bool { return r.counts }) {
		input, _ = prune(input, all.exprs())
	}
	for _, feed := range g.l.lower(input, all) {
		feed = g.l.withoutClock(feed, team[0].side.Partials)
		for _, r := range team {
			var answers []ir.Expr
			for _, at := range places[r] {
				answers = append(answers, feed.Keys[at])
			}
			if r.ends != nil {
				answers = append(answers, scalar.Present(answers[len(answers)-1]))
			}
			share := feed
			share.Keys, share.Partials = answers[:len(r.keys)], feed.Partials[:len(r.partials)]
			share.Where = slices.Concat(feed.Where, scalar.Conjuncts(scalar.And(answers[len(r.keys):]...)))
			r.feeds = append(r.feeds, share)
		}
	}
}

// asked returns the keys of c, then its conditions as one, so that the first still guard the later.
func (c *cells) asked() []ir.Expr {
	if len(c.where) == 0 {
		return c.keys
	}
	return append(slices.Clone(c.keys), scalar.And(c.where...))
}

// withDistinct adds the partials of some DISTINCT aggregates to the totals, and the feed that gives them.
func (g *grouping) withDistinct(totals []ir.Feed, d *distinct, name string) []ir.Feed {
	side := g.l.connect(d.side, d.feeds, name+"_distinct_"+d.side.Keys[len(d.keys)-1].Name)
	inner := &ir.Group{Labelled: side.Labelled, Totals: side}
	keys, _ := side.Gives()
	if len(d.spelled) > 0 {
		// A value counts once for the whole group, under a spelling that has a cell in the totals.
		partition := slices.Clone(g.declared)
		for i := len(g.totals.keys); i < len(keys); i++ {
			if keys[i].Result.Hashable || !slices.Contains(d.spelled, i) {
				partition = append(partition, i)
			}
		}
		g.l.addResults(inner, partition, d.spelled, side.Label())
	}
	g.l.add(inner)

	feed := d.sums.feeds(inner)[0]
	feed.Keys, feed.Uncounted = scalar.Exprs(keys[:len(g.totals.keys)]), true
	none := func(count int) []ir.Partial {
		return slices.Repeat([]ir.Partial{{Factors: []ir.Expr{scalar.Int(0)}}}, count)
	}
	for i := range totals {
		totals[i].Partials = slices.Concat(totals[i].Partials, none(len(feed.Partials)))
	}
	feed.Partials = slices.Concat(none(len(g.totals.side.Partials)), feed.Partials)
	g.totals.side.Partials = append(g.totals.side.Partials, d.sums.side.Partials...)
	return append(totals, feed)
}

// addResults has a group evaluated by the partitions of some keys, as its row no longer follows from one cell of T.
func (l *lowerer) addResults(g *ir.Group, partition, spelled []int, name string) {
	columns, _ := g.Totals.Gives()
	g.Totals.Partitioned = true
	for _, i := range partition {
		g.Totals.Partition = append(g.Totals.Partition, columns[i])
	}
	for _, i := range spelled {
		g.Spelled = append(g.Spelled, columns[i])
	}
	for _, item := range g.Finished {
		columns = append(columns, item.Column)
	}
	for _, p := range g.Pools {
		columns = append(columns, p.Least, p.Greatest)
		for _, call := range p.Collected {
			columns = append(columns, call.Column)
		}
	}
	g.Results = l.results(slices.DeleteFunc(columns, func(c *ir.Column) bool { return c == nil }), g.Totals.Partition, name+"_groups")
}
