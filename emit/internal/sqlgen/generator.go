// Package sqlgen writes the SQL that installs and maintains one view.
//
// Generated names never collide with users': the columns that maintenance adds
// and all variables start with an underscore, and no name made from a user's does.
package sqlgen

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"

	"github.com/trellisc/trellisc/emit/internal/sql"
	"github.com/trellisc/trellisc/internal/lib/naming"
	"github.com/trellisc/trellisc/ir"
)

// generator holds what the parts of one view's SQL share.
type generator struct {
	view   *ir.View
	home   string
	shapes map[ir.Node]*shape
	enums  enums
	bound  boundCalls
}

func newGenerator(view *ir.View) *generator {
	return &generator{view: view, home: Home(view.Name), shapes: map[ir.Node]*shape{}}
}

// Home returns the schema of a view's hidden objects. Where the view's name
// alone could be mistaken for another's, a hash of it follows.
func Home(view ir.Name) string {
	const room = 40
	if view.Schema == "public" && view.Name == naming.Slug(view.Name, "") && len(view.Name) <= room && view.Name != "log" {
		return "trellis_" + view.Name
	}
	hash := sha256.Sum256([]byte(view.String()))
	return "trellis_" + naming.Cut(naming.Slug(view.Name, "view"), room) + "__" + hex.EncodeToString(hash[:4])
}

// object names a hidden object from its words.
func (g *generator) object(words ...string) sql.Text {
	return sql.Name(ir.Name{Schema: g.home, Name: strings.Join(words, "_")})
}

// rows names the table or view that holds all that n has given. Its row type is the type of n's deltas.
func (g *generator) rows(n ir.Node) sql.Text {
	if side := ir.Results(n); side != nil {
		return g.object(side.Label(), "cells")
	}
	return g.object(n.Label(), "rows")
}

// delta names the variable that holds a page's deltas of n.
func delta(n ir.Node) sql.Text {
	if _, isSide := n.(*ir.Side); isSide {
		return sql.Ident("_" + n.Label() + "_delta")
	}
	return sql.Ident("_" + n.Label() + "_changes")
}

func (g *generator) deltaParam(n ir.Node) sql.Text { return delta(n) + " " + g.rows(n) + "[]" }

func unnest(array sql.Text) sql.Text { return "unnest(" + array + ")" }

// sourceSides returns the sides that a source feeds.
func (g *generator) sourceSides() []*ir.Side {
	var sides []*ir.Side
	for _, n := range g.view.Nodes {
		for _, side := range ir.Sides(n) {
			if side.Source() != nil {
				sides = append(sides, side)
			}
		}
	}
	return sides
}

func (g *generator) readsClock() bool {
	return slices.ContainsFunc(g.view.Nodes, func(n ir.Node) bool {
		_, timed := n.(*ir.Timed)
		return timed
	})
}

// returnIfEmpty leaves a function at once when none of these nodes has deltas.
func returnIfEmpty[N ir.Node](nodes []N, result sql.Text) sql.Text {
	empty := sql.Map(nodes, func(n N) sql.Text { return "cardinality(" + delta(n) + ") = 0" })
	return when(sql.And(empty), "RETURN"+sql.If(result != "", " "+result)+";")
}

func when(condition, statements sql.Text) sql.Text {
	return sql.Lines("IF "+condition+" THEN", sql.Indent(statements), "END IF;")
}

const batchParam = "_batch trellis.batch"

// deltaFunction returns the function that says how a node's rows move. It writes nothing, so live reads call it too.
func (g *generator) deltaFunction(n ir.Node, comment sql.Text, declare []sql.Text, body ...sql.Text) sql.Function {
	params := sql.Map(ir.Sides(n), func(side *ir.Side) sql.Text { return g.deltaParam(side) })
	return sql.Function{
		Comment: comment, Name: g.object("move", n.Label()), Params: append([]sql.Text{batchParam}, params...),
		Returns: g.rows(n) + "[]", Options: " STABLE", Declare: declare,
		Body: sql.Lines(append([]sql.Text{returnIfEmpty(ir.Sides(n), "'{}'")}, body...)...),
	}
}

func createView(comment, name, query sql.Text) sql.Text {
	return sql.Lines(sql.If(comment != "", sql.Comment(comment)), "CREATE VIEW "+name+" AS", query+";")
}
