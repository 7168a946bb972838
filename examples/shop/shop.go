// Package shop is an example: a shop's tables, and a view of its revenue by region.
package shop

import _ "embed" // for the SQL files

//go:generate go tool trellisc compile view.sql

// Schema creates the tables, unless they exist.
//
//go:embed schema.sql
var Schema string

// View is the file that trellisc compiles.
//
//go:embed view.sql
var View string
