// Package casefile reads the files in which tests keep a view with its schema and its writes.
//
// A case file has headers, then sections, each opened by a comment line:
//
//	-- about: what it exercises
//	-- needs: core
//	-- schema
//	CREATE TABLE …;
//	-- view
//	CREATE VIEW v AS …;
//	-- data
//	INSERT …;
//	-- step
//	UPDATE …;
//
// The views are installed after the data, and drained after each step. The headers are:
//
//	needs    the tier: core, repair, wide, clock, ops, trust or reach
//	name     the view's SQL name, where it is not v
//	compare  text compares numerics digit for digit, casefold ignores letter case; by default numerics compare by value
//	ignore   a column to leave out, such as one that shows now()
//	refuse   the compiler must refuse, give a position and say this
package casefile

import (
	"cmp"
	"errors"
	"regexp"
	"strings"

	"github.com/trellisc/trellisc/internal/testkit/oracle"
	"github.com/trellisc/trellisc/internal/testkit/script"
)

// Case is a parsed case file.
type Case struct {
	Headers            map[string]string
	Schema, View, Data string
	Steps              []string
}

var (
	sectionLine = regexp.MustCompile(`(?m)^-- (schema|view|data|step)[ \t]*$`)
	headerLine  = regexp.MustCompile(`(?m)^-- (\w+): (.*?)\s*$`)
)

// Parse reads a case file's text.
func Parse(text string) (Case, error) {
	c := Case{Headers: make(map[string]string)}
	bodies := sectionLine.Split(text, -1)
	for _, header := range headerLine.FindAllStringSubmatch(bodies[0], -1) {
		c.Headers[header[1]] = header[2]
	}
	for i, section := range sectionLine.FindAllStringSubmatch(text, -1) {
		body := strings.TrimLeft(bodies[i+1], "\n")
		switch section[1] {
		case "schema":
			c.Schema = body
		case "view":
			c.View = body
		case "data":
			c.Data = body
		default:
			c.Steps = append(c.Steps, body)
		}
	}
	if c.Schema == "" || c.View == "" {
		return Case{}, errors.New("a case needs a -- schema and a -- view section")
	}
	return c, nil
}

// Name is the SQL name of the view to check.
func (c Case) Name() string { return cmp.Or(c.Headers["name"], "v") }

// Options says how the case compares rows.
func (c Case) Options() oracle.Options {
	return oracle.Options{
		NumericByValue: c.Headers["compare"] != "text",
		FoldCase:       c.Headers["compare"] == "casefold",
		Ignore:         c.Headers["ignore"],
	}
}

var ours = regexp.MustCompile(`trellis(_log)?\.`)

// Writes is a step without its statements that use the trellis schemas, which a database of plain views lacks.
func Writes(step string) string {
	if !ours.MatchString(step) {
		return step
	}
	var writes strings.Builder
	for _, statement := range script.Split(step) {
		if !ours.MatchString(statement.SQL) {
			writes.WriteString(statement.String())
		}
	}
	return writes.String()
}
