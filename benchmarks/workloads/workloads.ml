(* The scalar workloads in OCaml. Build with ocamlopt; with the stack unlimited, `./a.out NAME N` prints the result and the best seconds. *)
let rec fib n = if n < 2 then n else fib (n - 1) + fib (n - 2)

let rec count_down n acc = if n = 0 then acc else count_down (n - 1) (n :: acc)
let rec each f = function [] -> [] | x :: rest -> let y = f x in y :: each f rest
let rec keep p = function [] -> [] | x :: rest -> if p x then x :: keep p rest else keep p rest
let closures n =
  count_down n [] |> each (fun x -> x * 3 + n) |> keep (fun y -> y mod 7 <> 0)
  |> List.fold_left (fun sum z -> (sum + z) mod 1000003) 0

type colour = Red | Black
type set = Empty | Branch of colour * set * int * set
let balance = function
  | Branch (Black, Branch (Red, Branch (Red, a, x, b), y, c), z, d)
  | Branch (Black, Branch (Red, a, x, Branch (Red, b, y, c)), z, d)
  | Branch (Black, a, x, Branch (Red, Branch (Red, b, y, c), z, d))
  | Branch (Black, a, x, Branch (Red, b, y, Branch (Red, c, z, d))) ->
    Branch (Red, Branch (Black, a, x, b), y, Branch (Black, c, z, d))
  | t -> t
let rec descend t (key : int) = match t with
  | Empty -> Branch (Red, Empty, key, Empty)
  | Branch (c, l, here, r) ->
    if key < here then balance (Branch (c, descend l key, here, r))
    else if here < key then balance (Branch (c, l, here, descend r key)) else t
let insert t key = match descend t key with Branch (_, l, k, r) -> Branch (Black, l, k, r) | Empty -> Empty
let rec fill t n = if n = 0 then t else fill (insert t (n * 1009 mod 1000003)) (n - 1)
let rec depths t d = match t with Empty -> 0 | Branch (_, l, _, r) -> d + depths l (d + 1) + depths r (d + 1)
let rbtree n = depths (fill Empty n) 1

type bin = Tip | Fork of bin * int * bin
let rec grow label depth = if depth = 0 then Tip else Fork (grow (label + 1) (depth - 1), label, grow (label + 2) (depth - 1))
let rec weigh = function Tip -> 0 | Fork (l, label, r) -> (weigh l + label + weigh r) mod 1000003
let rec churn rounds sum = if rounds = 0 then sum else churn (rounds - 1) ((sum + weigh (grow rounds 10)) mod 1000003)
let bintrees n =
  let kept = grow 0 16 in
  let sum = churn n 0 in
  (sum + weigh kept) mod 1000003

let rec halve xs left right = match xs with [] -> (left, right) | x :: rest -> halve rest right (x :: left)
let rec merge before xs ys = match xs, ys with
  | [], _ -> ys
  | _, [] -> xs
  | x :: more_x, y :: more_y -> if before y x then y :: merge before xs more_y else x :: merge before more_x ys
let rec sorted before = function
  | _ :: _ :: _ as xs -> let left, right = halve xs [] [] in merge before (sorted before left) (sorted before right)
  | xs -> xs
let rec noise n state xs = if n = 0 then xs else noise (n - 1) ((state * 1103 + 12345) mod 1000003) (state :: xs)
let msort n = List.fold_left (fun sum x -> (sum * 31 + x) mod 1000003) 0 (sorted (fun (a : int) b -> a < b) (noise n 1 []))

type term = Number of int | Local of int | Add of term * term | Less of term * term
          | If of term * term * term | Fun of term | Apply of term * term
type value = Integer of int | Closure of term * value list
let rec lookup scope i = match scope with v :: rest -> if i = 0 then v else lookup rest (i - 1) | [] -> raise Exit
let integer = function Integer n -> n | _ -> raise Exit
let rec evaluate term scope = match term with
  | Number n -> Integer n
  | Local i -> lookup scope i
  | Add (a, b) -> Integer (integer (evaluate a scope) + integer (evaluate b scope))
  | Less (a, b) -> Integer (if integer (evaluate a scope) < integer (evaluate b scope) then 1 else 0)
  | If (c, yes, no) -> if integer (evaluate c scope) <> 0 then evaluate yes scope else evaluate no scope
  | Fun body -> Closure (body, scope)
  | Apply (f, x) ->
    let callee = evaluate f scope in
    let argument = evaluate x scope in
    (match callee with Closure (body, outer) -> evaluate body (argument :: callee :: outer) | _ -> raise Exit)
let interp n =
  let again step = Apply (Local 1, Add (Local 0, Number step)) in
  integer (evaluate (Apply (Fun (If (Less (Local 0, Number 2), Local 0, Add (again (-1), again (-2)))), Number n)) [])

let rec fib_then n k = if n < 2 then k n else fib_then (n - 1) (fun a -> fib_then (n - 2) (fun b -> k (a + b)))
let continuations n = fib_then n (fun x -> x)

let rec compile t whole : int -> (int -> int) -> int = match t with
  | Number n -> (fun x k -> k n)
  | Local _ -> (fun x k -> k x)
  | Add (a, b) -> let f = compile a whole and g = compile b whole in (fun x k -> f x (fun u -> g x (fun v -> k (u + v))))
  | Less (a, b) -> let f = compile a whole and g = compile b whole in (fun x k -> f x (fun u -> g x (fun v -> k (if u < v then 1 else 0))))
  | If (c, a, b) -> let h = compile c whole and f = compile a whole and g = compile b whole in (fun x k -> h x (fun u -> if u <> 0 then f x k else g x k))
  | Fun a -> let f = compile a whole in (fun x k -> f x (fun u -> !whole u k))
  | _ -> raise Exit
let staged n = let whole = ref (fun _ _ -> 0) in
  let f = compile (If (Less (Local 0, Number 2), Local 0, Add (Fun (Add (Local 0, Number (-1))), Fun (Add (Local 0, Number (-2)))))) whole in
  whole := f; f n (fun r -> r)

let () =
  let work = List.assoc Sys.argv.(1) [ "fib", fib; "closures", closures; "rbtree", rbtree; "bintrees", bintrees; "msort", msort; "interp", interp; "staged", staged; "continuations", continuations ] and n = int_of_string Sys.argv.(2) in
  let best = ref infinity and result = ref 0 in
  for _ = 1 to 5 do
    let start = Sys.time () in
    result := work n;
    best := min !best (Sys.time () -. start)
  done;
  Printf.printf "%d %f\n" !result !best
