/* A model of the protocol between the ranks' own kernels, for spin, as in
 * client/lib/cuda/collective. It checks that no stale entry or data is accepted, that no operation
 * succeeds on data that its owner has taken back, that no peer reads a buffer after its operation
 * has ended, and that everything ends.
 *
 * Two ranks run OPERATIONS operations, which go round their STREAMS streams, through ports of CELLS
 * cells. A kernel is one block. Each operation is one of the kinds that the macros allow:
 *
 *   WITH_INLINE     Each rank's data travels in its cell.
 *   WITH_BARE       Entries only, so the cell's other words keep what they had.
 *   WITH_LENT       Each rank reads the other's input in place.
 *   WITH_ONE_WAY    Rank 1 reads rank 0's input in place.
 *   WITH_SEATS      Each rank passes ROUNDS tiles through the halves of its seat.
 *   WITH_GATE       Rank 1 has no kernel for it, so rank 0's hands over.
 *   WITH_MISMATCH   The ranks disagree, so both hand over.
 *
 * With WITH_ABORT the group fails at any moment, and each library stops its kernels some time
 * later. With WITH_ABANDON a library may also stop waiting for the peer's kernel to let go.
 *
 * Generations count modulo WRAP, and not 2^32. The model is sequentially consistent, and leaves the
 * fences to the driver's double: see docs/gpu.md.
 *
 * Each WITHOUT_ macro removes one precaution, and spin must then find a fault. */
#ifndef STREAMS
#define STREAMS 1
#endif
#ifndef CELLS
#define CELLS 2
#endif
#define ROUNDS 3
#define WRAP 8
#define REFRESH_TURNS 2
#define TURNS_TO_WRAP 2
#define BUSY WRAP /* no turn has this number */

#define MINUS(a, b) (((a) + WRAP - (b)) % WRAP)
#define HAS_REACHED(count, wanted) (MINUS(count, wanted) < WRAP / 2)
#define GENERATION(turn) MINUS(turn, TURNS_TO_WRAP)

/* Operations count from 1, and what a rank sends in one is its number. */
#define WORD(data, turn) ((data) * WRAP + GENERATION(turn))
#define DATA(word) ((word) / WRAP)
#define TURN(word) (((word) + TURNS_TO_WRAP) % WRAP)
#define TILE (op * ROUNDS + round)

mtype = { INLINE, BARE, LENT, ONE_WAY, SEATS, GATE, MISMATCH };

typedef Cell {
    byte key, source, data, step; /* words */
    byte revoked, claimed, acknowledged /* turns */
}

/* By the rank that writes the entries. */
Cell cells[2 * CELLS];
#define OWN cells[me * CELLS + own_cell]
#define THEIRS cells[peer * CELLS + their_cell]

mtype kinds[OPERATIONS];
#define KIND kinds[op - 1]
#define LENDS(rank) (kind == LENT || kind == SEATS || kind == MISMATCH || \
                     (kind == ONE_WAY && rank == 0))

/* Each stream has a seat, which its operations use in turn. */
byte halves[2 * STREAMS * 2];
#define HALF(rank) halves[(rank * STREAMS + (op - 1) % STREAMS) * 2 + round % HALVES]
#ifdef WITHOUT_HALVES
#define HALVES 1
#else
#define HALVES 2
#endif

/* Sets of operations, by rank. */
#define HAS(set) ((set >> (op - 1)) & 1)
#define ADD(set) set = set | (1 << (op - 1))
#define REMOVE(set) set = set & ~(1 << (op - 1))
short posted[2];    /* with the daemon */
short ended[2];     /* so the program has its buffers back */
short abandoned[2];

bool stopped[2];

#define peer (1 - me)
#define IS_INTERRUPTED (stopped[me] || HAS(posted[peer]))
#define IS_ACKNOWLEDGED HAS_REACHED(OWN.acknowledged, own_turn)
#define IS_REVOKED HAS_REACHED(THEIRS.revoked, their_turn)

/* ---- Cells */

#ifdef WITHOUT_ACKNOWLEDGEMENTS
#define IS_FREE(c) (cells[me * CELLS + c].claimed != BUSY)
#else
#define IS_FREE(c) (cells[me * CELLS + c].claimed == cells[me * CELLS + c].acknowledged)
#endif
#define HAS_KEY(c) (DATA(cells[peer * CELLS + c].key) == op)
#define LAST (CELLS - 1) /* there are one or two */

inline claim_cell() {
    own_cell = (IS_FREE(0) -> 0 : LAST);
    own_turn = (OWN.claimed + 1) % WRAP;
#ifdef WITHOUT_BUSY
    OWN.claimed = own_turn
#else
    OWN.claimed = BUSY
#endif
}

inline release_cell(turn) {
#ifdef WITHOUT_BUSY
    skip
#else
    OWN.claimed = turn
#endif
}

inline find_cell() {
    their_cell = (HAS_KEY(0) -> 0 : LAST);
    their_turn = TURN(THEIRS.key);
    has_theirs = true
}

inline refresh_cell() {
    if
#ifndef WITHOUT_REFRESH
    :: (GENERATION(own_turn) + 1) % REFRESH_TURNS == 0 ->
       OWN.data = WORD(0, MINUS(own_turn, 1));
       OWN.step = WORD(0, MINUS(own_turn, 1));
       OWN.revoked = MINUS(own_turn, 1)
#endif
    :: else
    fi
}

/* The words may arrive in any order. This one is the worst, since a reader starts with the key. */
inline send_entry() {
    atomic { refresh_cell(); OWN.key = WORD(op, own_turn) }
    OWN.source = WORD(op, own_turn);
    if
    :: kind == INLINE -> OWN.data = WORD(op, own_turn)
    :: else
    fi
}

#ifdef WITHOUT_GENERATIONS
#define HAS_COME(word) true
#else
#define HAS_COME(word) (TURN(word) == their_turn)
#endif

/* ---- The parts of a kernel. Each may jump to give_up. */

/* The real kernel hands over if no cell comes free. Here it waits, so that a lost cell shows. */
inline get_ready() {
    if
    :: atomic {
           !stopped[me] && (IS_FREE(0) || IS_FREE(LAST)) -> claim_cell(); has_own = true;
           has_begun = true
       }
    :: atomic { /* It goes on to wait for a seat, or for a cell on another leg. */
           IS_INTERRUPTED && (IS_FREE(0) || IS_FREE(LAST)) -> claim_cell(); has_own = true;
           goto give_up
       }
    :: IS_INTERRUPTED -> goto give_up
    fi
}

inline look_for_revocation() {
    if
    :: LENDS(peer) ->
       if
       :: IS_REVOKED -> goto give_up
       :: else
       fi
    :: else
    fi
}

inline meet() {
    send_entry();
    if
    :: atomic { HAS_KEY(0) || HAS_KEY(LAST) -> find_cell() }
    :: IS_INTERRUPTED -> goto give_up
    fi
    if
    :: atomic { HAS_COME(THEIRS.source) -> assert(DATA(THEIRS.source) == op) }
    :: IS_INTERRUPTED -> goto give_up
    fi
#ifndef WITHOUT_FIRST_LOOK
    look_for_revocation();
#endif
    if
    :: kind == MISMATCH -> goto give_up
    :: else -> has_agreed = true
    fi
}

/* Only a library that has abandoned the wait lets a reader outlast it. */
inline borrow(is_intact) {
    atomic {
        assert(!HAS(ended[peer]) || HAS(abandoned[peer]));
        is_spoilt = is_spoilt || HAS(ended[peer]) || !(is_intact)
    }
}

inline move_data() {
    if
    :: kind == INLINE ->
       if
       :: atomic { HAS_COME(THEIRS.data) -> is_spoilt = DATA(THEIRS.data) != op }
       :: stopped[me] -> goto give_up
       fi
    :: kind == SEATS ->
       for (round : 1 .. ROUNDS) {
           HALF(me) = TILE;
           OWN.step = WORD(round, own_turn);
           if
           :: HAS_COME(THEIRS.step) && DATA(THEIRS.step) >= round
           :: IS_REVOKED || stopped[me] -> goto give_up
           fi
           borrow(HALF(peer) == TILE)
       }
    :: kind != SEATS && LENDS(peer) -> borrow(true)
    :: else
    fi
}

inline close_leg() {
#ifndef WITHOUT_LAST_LOOK
    look_for_revocation();
#endif
    THEIRS.acknowledged = their_turn;
#ifndef WITHOUT_CLOSING
    if
    :: LENDS(me) ->
       if
       :: IS_ACKNOWLEDGED
       :: stopped[me] -> goto give_up
       fi
    :: else
    fi
#endif
    release_cell(own_turn)
}

inline retreat() {
    if
#ifndef WITHOUT_RETREAT
    :: has_begun && LENDS(me) ->
       atomic {
           if
           :: !has_theirs && (HAS_KEY(0) || HAS_KEY(LAST)) -> find_cell()
           :: else
           fi
       }
       if
       :: !has_theirs || IS_ACKNOWLEDGED || IS_REVOKED
#ifdef WITH_ABANDON
       :: ADD(abandoned[me])
#endif
       fi
#endif
    :: else
    fi
}

inline withdraw() {
    if
    :: !has_own
#ifndef WITHOUT_GIVING_BACK
    :: has_own && !has_begun -> OWN.claimed = MINUS(own_turn, 1)
#endif
    :: else ->
#ifndef WITHOUT_WITHDRAWAL
       OWN.acknowledged = own_turn;
#endif
       release_cell(own_turn)
    fi
}

inline pass_gate() {
    ADD(posted[me]);
    HAS(posted[peer]) || stopped[me]
}

/* By the rank that comes first. */
inline choose_kind() {
    if
#ifdef WITH_INLINE
    :: !KIND -> KIND = INLINE
#endif
#ifdef WITH_BARE
    :: !KIND -> KIND = BARE
#endif
#ifdef WITH_LENT
    :: !KIND -> KIND = LENT
#endif
#ifdef WITH_ONE_WAY
    :: !KIND -> KIND = ONE_WAY
#endif
#ifdef WITH_SEATS
    :: !KIND -> KIND = SEATS
#endif
#ifdef WITH_GATE
    :: !KIND -> KIND = GATE
#endif
#ifdef WITH_MISMATCH
    :: !KIND -> KIND = MISMATCH
#endif
    :: else
    fi
}

proctype stream(bit me; byte op) {
    byte own_cell, own_turn, their_cell, their_turn, round;
    mtype kind;
    bool has_own, has_theirs, has_begun, has_agreed, is_spoilt;

start:
    if
    :: op > OPERATIONS -> goto done
    :: else -> atomic { choose_kind(); kind = KIND }
    fi
    if
    :: kind == GATE && me == 1 -> pass_gate(); goto next
    :: else
    fi
    get_ready();
    meet();
    move_data();
    close_leg();
    assert(!is_spoilt);
    goto next;

give_up:
    atomic {
        if
        :: has_begun -> OWN.revoked = own_turn
        :: else
        fi
    }
    /* A library hands over whatever its kernel has refused, unless the group has failed. */
    if
    :: stopped[me] -> retreat()
    :: !has_agreed && !stopped[0] && !stopped[1] ->
       assert(kind == GATE || kind == MISMATCH);
       withdraw();
       pass_gate()
    fi

next:
    atomic {
        ADD(ended[me]);
        if /* Forgetting what no longer matters keeps the states few. */
        :: HAS(ended[peer]) -> KIND = 0; REMOVE(posted[0]); REMOVE(posted[1])
        :: else
        fi
        op = op + STREAMS;
        own_cell = 0; own_turn = 0; their_cell = 0; their_turn = 0; round = 0; kind = 0;
        has_own = false; has_theirs = false; has_begun = false; has_agreed = false;
        is_spoilt = false
    }
    goto start;
done:
    skip
}

init {
    byte i;
    atomic {
        for (i : 1 .. STREAMS) {
            run stream(0, i);
            run stream(1, i)
        }
    }
#ifdef WITH_ABORT
    select (i : 0 .. 1);
    stopped[i] = true;
    stopped[1 - i] = true
#endif
}
