package sqlgen

import (
	"slices"

	"github.com/trellisc/trellisc/emit/internal/sql"
	"github.com/trellisc/trellisc/ir"
)

// side returns what a side holds or stands for, and the functions that compute and write its deltas.
func (g *generator) side(side *ir.Side) sql.Text {
	branches := make([]branch, len(side.Feeds))
	for i, feed := range side.Feeds {
		relation, counted := g.rows(feed.From), sql.Ident(feed.From.Label())+"._n IS NOT NULL"
		if source := side.Source(); source != nil {
			relation, counted = g.object(source.Label(), "applied"), sql.Ident(source.Label())+"._n <> 0"
		}
		branches[i] = g.feedBranch(feed, relation, true)
		branches[i].where = afterNetting(counted, branches[i].where)
	}
	parts := []sql.Text{g.expected(side, g.shape(side).cells(branches...))}
	switch {
	case side.Source() == nil:
		parts = append(parts, g.gatherFunction(side))
	case side.LookedUp:
		parts = append(parts, g.readFunction(side))
	default:
		parts = append(parts, g.correctFunction(side), g.readFunction(side))
	}
	return sql.Paragraphs(append(parts, g.writeFunction(side))...)
}

func (g *generator) cellTable(side *ir.Side, about sql.Text) sql.Text {
	s := g.shape(side)
	var columns []sql.Text
	for _, key := range s.keys {
		columns = append(columns, s.name(key.Column)+" "+columnType(key.Result.Bare()))
		if !key.Indexed {
			g.enums.spell(key.Result)
		}
	}
	columns = append(columns, "_n bigint NOT NULL")
	for _, partial := range s.partials {
		columns = append(columns, s.name(partial)+" "+typeName(partial.Result)+" NOT NULL")
	}
	for _, column := range s.derivedColumns("") {
		columns = append(columns, column.name+" "+column.kind)
	}
	var indexes []sql.Text
	for _, keys := range side.Sought {
		method := sql.If(!keys[0].Result.Short() && !keys[0].Result.Is("numeric"), "USING hash ")
		indexes = append(indexes, "CREATE INDEX ON "+g.rows(side)+" "+method+sql.Parens(sql.Map(keys, s.name))+";")
	}
	return sql.Fill(`
{about}
CREATE TABLE {cells} {columns} WITH (fillfactor = 70);
CREATE UNIQUE INDEX ON {cells} {index} NULLS NOT DISTINCT;
{indexes}`, sql.Args{
		"about": sql.Comment(about), "cells": g.rows(side), "indexes": sql.Lines(indexes...),
		"columns": sql.Block(sql.Join(columns, ",\n")), "index": sql.Parens(sql.Map(s.index(), indexEntry.ordered)),
	})
}

// expected returns the view that says what a side's table should hold, or that stands in its place.
func (g *generator) expected(side *ir.Side, query sql.Text) sql.Text {
	if side.LookedUp {
		return createView("These cells are not stored. Pages look up the few that they need; only a check or a repair reads this view.", g.rows(side), query)
	}
	return createView("What "+sql.Ident(side.Label()+"_cells")+" should hold.", g.object(side.Label(), "expected"), query)
}

func (g *generator) readFunction(side *ir.Side) sql.Text {
	source, s := side.Source(), g.shape(side)
	changes := g.feedBranch(side.Feeds[0], g.object(source.Label(), "changes")+"(_batch)", true)
	args := sql.Args{"source": sql.Literal(source.Label()), "probe": probe(changes), "changes": s.cells(changes)}
	f := sql.Function{
		Comment: "How a batch moves the cells of " + sql.Name(source.Table) + ".",
		Name:    g.object("read", side.Label()), Params: []sql.Text{batchParam}, Returns: "SETOF " + g.rows(side),
		// A log has no statistics, and any size: it is read by its index, and grouped by hash.
		Options: " STABLE SET enable_seqscan = off SET enable_sort = off",
	}
	if side.LookedUp {
		f.Comment += " A truncate or a recompute has no cells to start from, so the view is filled again."
		args["reason"] = sql.Literal(source.Table.String() + " is not stored, and was truncated or is to be recomputed")
		args["other"] = sql.Fill(`
IF _batch.kind = 'recompute' OR {source} = ANY (_batch.cleared) THEN
  PERFORM trellis.give_way({reason});`, args)
	} else {
		negated := s.copyOf(g.rows(side)+" AS c", "c", "-")
		if source.Leaf != nil {
			leaf := side.Keys[slices.Index(side.Feeds[0].Keys, ir.Expr(source.Leaf))]
			negated.where = []sql.Text{"c." + s.name(leaf.Column) + " = ANY (_batch.leaves)"}
		}
		f.Comment += " A truncate takes every cell away, but for what is put back. Only a recompute reads the table."
		args["correct"], args["negated"] = g.object("correct", side.Label()), s.cells(negated, s.copyOf(f.Name+"(_batch) AS c", "c", ""))
		args["other"] = sql.Fill(`
IF _batch.kind = 'recompute' THEN
  RETURN QUERY SELECT * FROM {correct}();
ELSIF {source} = ANY (_batch.cleared) THEN
  _batch.cleared := NULL;
  RETURN QUERY
  {negated};`, args)
	}
	f.Body = sql.Fill(`
{other}
ELSIF _batch.kind = 'probe' THEN
  {probe};
ELSE
  RETURN QUERY
  {changes};
END IF;`, args)
	return f.Text()
}

// feeders returns the nodes whose deltas reach a side. Constants have none.
func feeders(side *ir.Side) []ir.Node {
	var nodes []ir.Node
	for _, feed := range side.Feeds {
		if _, fixed := feed.From.(*ir.Constant); !fixed && !slices.Contains(nodes, feed.From) {
			nodes = append(nodes, feed.From)
		}
	}
	return nodes
}

func expands(side *ir.Side) bool {
	return slices.ContainsFunc(side.Feeds, func(f ir.Feed) bool { return len(f.Expands) > 0 })
}

// collect returns a side's cells as an array. Set-returning functions can make any number of them from one row.
func (g *generator) collect(side *ir.Side, branches ...branch) sql.Text {
	if expands(side) {
		return boundedArray(g.shape(side).each(g.rows(side), branches...))
	}
	return g.shape(side).array(g.rows(side), branches...)
}

func (g *generator) gatherFunction(side *ir.Side) sql.Text {
	var branches []branch
	for _, feed := range side.Feeds {
		if slices.Contains(feeders(side), feed.From) {
			branches = append(branches, g.feedBranch(feed, unnest(delta(feed.From)), true))
		}
	}
	if branches == nil {
		return ""
	}
	return sql.Function{
		Comment: "How the changes below move " + sql.Ident(side.Label()+"_cells") + ": one delta per cell, and none that is zero.",
		Name:    g.object("gather", side.Label()), Params: append([]sql.Text{batchParam}, sql.Map(feeders(side), g.deltaParam)...),
		Returns: g.rows(side) + "[]", Options: " STABLE",
		Body: sql.Lines(returnIfEmpty(feeders(side), "'{}'"), "RETURN "+g.collect(side, branches...)+";"),
	}.Text()
}

// upsert returns the start of the statement that adds rows to a side's table, locking its cells in index order.
func (g *generator) upsert(side *ir.Side, items []sql.Text) sql.Text {
	index := g.shape(side).index()
	return sql.Fill(`
INSERT INTO {cells} AS c
SELECT {items} FROM unnest({delta}) AS d ORDER BY {order}
ON CONFLICT {index} DO UPDATE SET`, sql.Args{
		"cells": g.rows(side), "items": sql.Commas(items), "delta": delta(side),
		"order": sql.Commas(sql.Map(index, func(e indexEntry) sql.Text { return e.of("d.") })),
		"index": sql.Parens(sql.Map(index, func(e indexEntry) sql.Text { return e.of("") })),
	})
}

// writeFunction returns the function that adds deltas to a side's table, if it has one.
func (g *generator) writeFunction(side *ir.Side) sql.Text {
	if side.LookedUp {
		return ""
	}
	s := g.shape(side)
	return sql.Function{
		Comment: "Adds deltas to " + sql.Ident(side.Label()+"_cells") + ", locking the cells in index order, and deletes those that come to nothing.",
		Name:    g.object("write", side.Label()), Params: []sql.Text{g.deltaParam(side)}, Returns: "void",
		Declare: []sql.Text{"_empty tid[]"},
		Body: sql.Fill(`
{skip}
WITH written AS (
  {upsert}{add}
  RETURNING c.ctid, {zero} AS empty)
SELECT array_agg(ctid) FILTER (WHERE empty) INTO _empty FROM written;
IF _empty IS NOT NULL THEN
  DELETE FROM {cells} WHERE ctid = ANY (_empty);
END IF;`, sql.Args{
			"skip": returnIfEmpty([]*ir.Side{side}, ""), "cells": g.rows(side), "upsert": g.upsert(side, []sql.Text{"*"}),
			"add":  sql.List(sql.Map(s.sums(), func(sum sql.Text) sql.Text { return sum + " = c." + sum + " + excluded." + sum })),
			"zero": comparedToZero("=", qualify("c", s.sums())),
		}),
	}.Text()
}

// write returns the statement that adds deltas to a side's table, if it has one.
func (g *generator) write(side *ir.Side, deltas sql.Text) sql.Text {
	return sql.If(!side.LookedUp, "PERFORM "+g.object("write", side.Label())+"("+deltas+");")
}

// origin says in a few words where a side's rows come from.
func origin(side *ir.Side) sql.Text {
	if source := side.Source(); source != nil {
		return sql.Name(source.Table)
	}
	var labels []sql.Text
	for _, feed := range side.Feeds {
		if label := sql.Ident(feed.From.Label()); !slices.Contains(labels, label) {
			labels = append(labels, label)
		}
	}
	return sql.Join(labels, " and ")
}

func (g *generator) constant(n *ir.Constant) sql.Text {
	s, in := g.shape(n), g.scope()
	rows := sql.Map(n.Rows, func(row []ir.Expr) sql.Text {
		return "(" + sql.Commas(append(sql.Map(row, in.value), "1::bigint")) + ")"
	})
	return createView("Rows that never change.",
		g.rows(n)+" ("+sql.Commas(append(sql.Map(n.Columns, s.name), "_n"))+")", "VALUES"+sql.List(rows))
}
