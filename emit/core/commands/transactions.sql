-- The transactions of the procedures that users call.
--
-- A procedure that commits can have no SET clause, so it runs with its caller's search_path and rights. Another
-- role may have put a closer overload on that path. So these procedures name the schema of every function, operator
-- and type that is not a keyword, and leave the rest of their work to functions that set the path.

-- The server's words, in its own language, for a COMMIT where none is allowed.
CREATE OR REPLACE FUNCTION trellis.commit_refusal() RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
  COMMIT;
EXCEPTION WHEN invalid_transaction_termination THEN
  RETURN SQLERRM;
END $$;

CREATE OR REPLACE PROCEDURE trellis.next_transaction()
LANGUAGE plpgsql AS $$
BEGIN
  COMMIT;
  SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
END $$;

-- Starts a command's first transaction. A COMMIT inside an exception block always
-- fails, but with another message where the caller's transaction is what forbids it.
CREATE OR REPLACE PROCEDURE trellis.begin_command(command text)
LANGUAGE plpgsql AS $$
BEGIN
  BEGIN
    COMMIT;
  EXCEPTION WHEN invalid_transaction_termination THEN
    IF SQLERRM OPERATOR(pg_catalog.=) trellis.commit_refusal() THEN
      RAISE invalid_transaction_termination USING
        MESSAGE = pg_catalog.format('trellis.%s commits as it goes, so it cannot run inside a transaction block', command),
        HINT = 'Send the CALL alone: outside BEGIN and COMMIT, and not in one string with other statements.';
    END IF;
  END;
  CALL trellis.next_transaction();
END $$;
