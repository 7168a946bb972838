CREATE TABLE public.expenses (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  user_id uuid NOT NULL DEFAULT auth.uid() REFERENCES auth.users ON DELETE CASCADE,
  category text NOT NULL,
  cents integer NOT NULL
);
CREATE INDEX ON public.expenses (user_id);

ALTER TABLE public.expenses ENABLE ROW LEVEL SECURITY;
CREATE POLICY own_expenses ON public.expenses TO authenticated USING (user_id = (SELECT auth.uid()));
