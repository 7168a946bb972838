// Package binding tests that a maintained view stays bound to what it called at install, under any session's settings.
package binding
