// Package interleave tests the locking protocol on the SQL that ships.
//
// A test freezes one transaction at a point, runs another beside it, asks the server who waits for
// whom, lets both finish, and checks the hidden tables and the target. The points are: with the lock
// row held and nothing written, after the first write to each hidden table and to the target, and
// before the commit. Triggers in testdata/freeze.sql find them, so they follow the generated SQL.
package interleave
