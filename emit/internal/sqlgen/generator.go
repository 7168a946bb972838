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
	tables []sql.Text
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

// stored returns the side whose cells are the rows that n gives, if there is one.
func stored(n ir.Node) *ir.Side {
	switch n := n.(type) {
	case *ir.Side:
		return n
	case *ir.Group:
		return n.Results
	case *ir.Window:
		return n.Results
	case *ir.Top:
		return n.Results
	}
	return nil
}

// rows names the table or view that holds all that n has given. Its row type is the type of n's deltas.
func (g *generator) rows(n ir.Node) sql.Text {
	if side := stored(n); side != nil {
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

// moves reports whether n ever has deltas. What is made only of constants does not.
func moves(n ir.Node) bool {
	switch n := n.(type) {
	case *ir.Source, *ir.Timed:
		return true
	case *ir.Side:
		return slices.ContainsFunc(n.Feeds, func(f ir.Feed) bool { return moves(f.From) })
	}
	return len(moving(ir.Sides(n))) > 0
}

func moving(sides []*ir.Side) []*ir.Side {
	return slices.DeleteFunc(slices.Clone(sides), func(s *ir.Side) bool { return !moves(s) })
}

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
	return sql.Fill(`
IF {empty} THEN
  RETURN{result};
END IF;`, sql.Args{"empty": sql.And(empty), "result": sql.If(result != "", " "+result)})
}

func createView(comment, name, query sql.Text) sql.Text {
	return sql.Lines(sql.If(comment != "", sql.Comment(comment)), "CREATE VIEW "+name+" AS", query+";")
}
