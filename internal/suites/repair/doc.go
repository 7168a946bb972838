// Package repair holds the tests of what keeps a view right when something goes
// wrong: recomputes, held rows, releases, quarantined values, verify and repair.
package repair
