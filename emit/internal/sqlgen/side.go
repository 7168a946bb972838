package sqlgen

import (
	"slices"

	"github.com/trellisc/trellisc/emit/internal/sql"
	"github.com/trellisc/trellisc/ir"
)

// side returns the table of a side, what it should hold, and the functions that compute and write its deltas.
func (g *generator) side(side *ir.Side, about sql.Text) sql.Text {
	parts := []sql.Text{g.keep(g.cellTable(side, about))}
	if source := side.Source(); source != nil {
		applied := g.feedBranch(side.Feeds[0], g.object(source.Label(), "applied"), true)
		applied.where = afterNetting(sql.Ident(source.Label())+"._n <> 0", applied.where)
		parts = append(parts, g.expected(side, applied), g.correctFunction(side), g.scanFunction(side), g.readFunction(side))
	} else {
		var branches []branch
		for _, feed := range side.Feeds {
			b := g.feedBranch(feed, g.rows(feed.From), true)
			b.where = afterNetting(sql.Ident(feed.From.Label())+"._n IS NOT NULL", b.where)
			branches = append(branches, b)
		}
		parts = append(parts, g.expected(side, branches...), g.gatherFunction(side))
	}
	return sql.Paragraphs(parts...)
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
	return sql.Fill(`
{about}
CREATE TABLE {cells} {columns} WITH (fillfactor = 70);
CREATE UNIQUE INDEX ON {cells} {index} NULLS NOT DISTINCT;`, sql.Args{
		"about": sql.Comment(about), "cells": g.rows(side),
		"columns": sql.Block(sql.Join(columns, ",\n")), "index": sql.Parens(sql.Map(s.index(), indexEntry.ordered)),
	})
}

func (g *generator) expected(side *ir.Side, branches ...branch) sql.Text {
	return createView("What "+sql.Ident(side.Label()+"_cells")+" should hold.",
		g.object(side.Label(), "expected"), g.shape(side).cells(branches...))
}

func (g *generator) scanFunction(side *ir.Side) sql.Text {
	source := side.Source()
	table := g.feedBranch(side.Feeds[0], g.object(source.Label(), "source"), false)
	return sql.Function{
		Comment: "The cells of " + sql.Name(source.Table) + " as it stands, for a build. Being STABLE it reads the " +
			"caller's snapshot, and unlike an INSERT it can scan in parallel.",
		Name: g.object("scan", side.Label()), Returns: "SETOF " + g.rows(side), Options: " STABLE",
		Body: "RETURN QUERY\n" + g.shape(side).cells(table) + ";",
	}.Text()
}

func (g *generator) readFunction(side *ir.Side) sql.Text {
	source, s := side.Source(), g.shape(side)
	negated := sql.Select{From: g.rows(side) + " AS c", Items: slices.Concat(
		s.of("c", s.keyColumns()),
		qualify("-c", s.sums()),
		sql.Map(s.derivedColumns(""), func(d derived) sql.Text { return "c." + d.name }),
	)}
	if source.Leaf != nil {
		leaf := side.Keys[slices.Index(side.Feeds[0].Keys, ir.Expr(source.Leaf))]
		negated.Where = []sql.Text{"c." + s.name(leaf.Column) + " = ANY (_batch.leaves)"}
	}
	changes := g.feedBranch(side.Feeds[0], g.object(source.Label(), "changes")+"(_batch)", true)
	return sql.Function{
		Comment: "How a batch moves the cells of " + sql.Name(source.Table) + ". A truncate takes every cell away. " +
			"Only a recompute reads the table.",
		Name: g.object("read", side.Label()), Params: []sql.Text{"_batch trellis.batch"}, Returns: "SETOF " + g.rows(side),
		// A log has no statistics, and any size: it is read by its index, and grouped by hash.
		Options: " SET enable_seqscan = off SET enable_sort = off",
		Body: sql.Fill(`
IF _batch.kind = 'recompute' THEN
  RETURN QUERY SELECT * FROM {correct}();
ELSIF _batch.kind = 'probe' THEN
  {probe};
ELSIF _batch.kind = 'clear' THEN
  RETURN QUERY
  {negated};
ELSE
  RETURN QUERY
  {changes};
END IF;`, sql.Args{"correct": g.object("correct", side.Label()), "probe": probe(changes), "negated": negated.Text(), "changes": s.cells(changes)}),
	}.Text()
}

// feeders returns the nodes whose deltas reach a side.
func feeders(side *ir.Side) []ir.Node {
	var nodes []ir.Node
	for _, feed := range side.Feeds {
		if moves(feed.From) && !slices.Contains(nodes, feed.From) {
			nodes = append(nodes, feed.From)
		}
	}
	return nodes
}

func (g *generator) gatherFunction(side *ir.Side) sql.Text {
	if !moves(side) {
		return ""
	}
	var branches []branch
	for _, feed := range side.Feeds {
		if moves(feed.From) {
			branches = append(branches, g.feedBranch(feed, "unnest("+delta(feed.From)+")", true))
		}
	}
	return sql.Function{
		Comment: "How the changes below move " + sql.Ident(side.Label()+"_cells") + ": one delta per cell, and none that is zero.",
		Name:    g.object("gather", side.Label()), Params: sql.Map(feeders(side), g.deltaParam), Returns: g.rows(side) + "[]",
		Body: sql.Lines(
			returnIfEmpty(feeders(side), "'{}'"),
			"RETURN "+g.shape(side).array(g.rows(side), branches...)+";"),
	}.Text()
}

// writeFunction returns the function that adds deltas to a side's cells. With handBack it returns the cells as written.
func (g *generator) writeFunction(side *ir.Side, handBack bool) sql.Text {
	s := g.shape(side)
	index := sql.Map(s.index(), func(e indexEntry) sql.Text { return e.name })
	f := sql.Function{
		Comment: "Adds deltas to " + sql.Ident(side.Label()+"_cells") + ", locking the cells in index order, " +
			"and deletes those that come to nothing." + sql.If(handBack, " Returns the cells as written."),
		Name: g.object("write", side.Label()), Params: []sql.Text{g.deltaParam(side)}, Returns: "void",
		Declare: []sql.Text{"_empty tid[]", sql.If(handBack, "_written "+g.rows(side)+"[]")},
	}
	if handBack {
		f.Returns = g.rows(side) + "[]"
	}
	f.Body = sql.Fill(`
{skip}
WITH written AS (
  INSERT INTO {cells} AS c
  SELECT * FROM unnest({delta}) AS d ORDER BY {order}
  ON CONFLICT {index} DO UPDATE SET{add}
  RETURNING c.ctid, {zero} AS empty{cell})
SELECT array_agg(ctid) FILTER (WHERE empty){collect} INTO _empty{into} FROM written;
IF _empty IS NOT NULL THEN
  DELETE FROM {cells} WHERE ctid = ANY (_empty);
END IF;
{return}`, sql.Args{
		"skip":  sql.If(!handBack, returnIfEmpty([]*ir.Side{side}, "")),
		"cells": g.rows(side), "delta": delta(side), "order": sql.Commas(qualify("d", index)), "index": sql.Parens(index),
		"add":  sql.List(sql.Map(s.sums(), func(sum sql.Text) sql.Text { return sum + " = c." + sum + " + excluded." + sum })),
		"zero": comparedToZero("=", qualify("c", s.sums())),
		"cell": sql.If(handBack, ", c.*::"+g.rows(side)+" AS cell"), "collect": sql.If(handBack, ", array_agg(cell)"),
		"into": sql.If(handBack, ", _written"), "return": sql.If(handBack, "RETURN _written;"),
	})
	return f.Text()
}

// ownedSide returns a side with the plain function that writes it.
func (g *generator) ownedSide(side *ir.Side, about sql.Text) sql.Text {
	if !moves(side) {
		return g.side(side, about)
	}
	return sql.Paragraphs(g.side(side, about), g.writeFunction(side, false))
}

// write returns the statement that adds a page's deltas to a side.
func (g *generator) write(side *ir.Side) sql.Text {
	return "PERFORM " + g.object("write", side.Label()) + "(" + delta(side) + ");"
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
