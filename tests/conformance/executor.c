/* Usage: executor QUESTIONS FOLDER
 *
 * Puts the questions that judge.py wrote to the public API, and writes a line for each into
 * FOLDER/<rank>: a JSON value, or "error" and the message. It never sees the expected answers.
 * A question is words; a list is its length and then its entries. */
#include "tests/support/rank.h"

#include <inttypes.h>

static FILE *questions, *answers;

static const char *word(void) {
    static char text[256];
    return fscanf(questions, "%255s", text) == 1 ? text : "";
}

static int64_t number(void) {
    return strtoll(word(), NULL, 10);
}

/* Keeps the true length of a list that is too long, for the library to refuse. */
static dc_shape read_shape(void) {
    dc_shape shape = {.ndim = (int)number()};
    for (int d = 0; d < shape.ndim; d++)
        shape.extents[d % DC_MAX_DIMS] = number();
    return shape;
}

static int read_ints(int values[DC_MAX_DIMS]) {
    dc_shape list = read_shape();
    for (int i = 0; i < DC_MAX_DIMS; i++)
        values[i] = (int)list.extents[i];
    return list.ndim;
}

static void write_shape(const dc_shape *shape) {
    fputc('[', answers);
    for (int d = 0; d < shape->ndim; d++)
        fprintf(answers, "%s%" PRId64, d ? "," : "", shape->extents[d]);
    fputc(']', answers);
}

/* Answers with the error, if there is one. */
static bool works(dc_status status) {
    if (status != DC_OK)
        fprintf(answers, "error %s", dc_last_error());
    return status == DC_OK;
}

static dc_status read_mesh(dc_group *group, dc_mesh **mesh) {
    int shape[DC_MAX_AXES];
    dc_mesh_options options = {.size = sizeof options, .axes = read_ints(shape), .shape = shape};
    return dc_mesh_create(group, &options, mesh);
}

static void answer_piece(const dc_mesh *mesh) {
    dc_layout layout = {.mesh = mesh, .shape = read_shape()};
    int coordinate[DC_MAX_AXES];
    read_ints(coordinate);
    dc_shape shape, offset;
    if (!works(dc_layout_parse(&layout, word())) ||
        !works(dc_layout_piece(&layout, dc_mesh_rank(mesh, coordinate), &shape, &offset)))
        return;
    fputc('[', answers);
    write_shape(&shape);
    fputc(',', answers);
    write_shape(&offset);
    fputc(']', answers);
}

static bool read_mapped(const dc_mesh *mesh, dc_layout *layout) {
    *layout = (dc_layout){.mesh = mesh, .shape = read_shape()};
    int mapping[DC_MAX_DIMS], is_partial[DC_MAX_AXES];
    dc_reduction partial[DC_MAX_AXES];
    read_ints(mapping);
    read_ints(is_partial);
    for (int axis = 0; axis < DC_MAX_AXES; axis++)
        partial[axis] = is_partial[axis] ? DC_SUM : 0;
    return works(dc_layout_from_dims_mapping(layout, mapping, partial));
}

static void answer_rule(const dc_mesh *mesh) {
    dc_direction direction = strcmp(word(), "forward") == 0 ? DC_FORWARD : DC_REVERSE;
    size_t inputs = (size_t)number(), outputs = (size_t)number();
    dc_layout *layouts = calloc(inputs + outputs + 1, sizeof *layouts);
    CHECK(layouts);
    bool fine = true;
    for (size_t i = 0; fine && i < inputs + outputs; i++)
        fine = read_mapped(mesh, &layouts[i]);
    fine = fine && works(dc_rule_infer(DC_RULE_DATA_PARALLEL, direction, layouts, inputs,
                                       layouts + inputs, outputs));
    for (size_t i = 0; fine && i < inputs + outputs; i++) {
        int mapping[DC_MAX_DIMS];
        dc_shape list = {.ndim = layouts[i].shape.ndim};
        OK(dc_layout_to_dims_mapping(&layouts[i], mapping, NULL)); /* refuses a partial layout */
        for (int d = 0; d < list.ndim; d++)
            list.extents[d] = mapping[d];
        fputc(i ? ',' : '[', answers);
        write_shape(&list);
    }
    if (fine)
        fputc(']', answers);
    free(layouts);
}

/* Every rank's input is listed: a shape, then bytes. Returns this rank's. */
static unsigned char *read_input(dc_group *group, dc_shape *shape) {
    for (int rank = 0;; rank++) {
        *shape = read_shape();
        size_t size = (size_t)number();
        unsigned char *bytes = malloc(size + 1);
        CHECK(bytes);
        for (size_t i = 0; i < size; i++)
            bytes[i] = (unsigned char)number();
        if (rank == dc_group_rank(group))
            return bytes;
        free(bytes);
    }
}

static size_t bytes_of(const dc_dtensor *tensor) {
    const dc_tensor *local = dc_dtensor_local(tensor);
    size_t size = dc_type_size(dc_dtensor_type(tensor));
    for (int d = 0; d < local->ndim; d++)
        size *= (size_t)local->shape[d];
    return size;
}

static void write_output(const dc_dtensor *tensor) {
    const dc_tensor *local = dc_dtensor_local(tensor);
    dc_shape shape = {.ndim = local->ndim};
    memcpy(shape.extents, local->shape, (size_t)local->ndim * sizeof *local->shape);
    fputc('[', answers);
    write_shape(&shape);
    fputs(",\"", answers);
    for (size_t i = 0; i < bytes_of(tensor); i++)
        fprintf(answers, "%02x", ((const unsigned char *)local->data)[i]);
    fputs("\"]", answers);
}

static void answer_redistribution(const dc_mesh *mesh) {
    dc_type type = (dc_type)number();
    dc_layout source = {.mesh = mesh, .shape = read_shape()}, target = source;
    if (!works(dc_layout_parse(&source, word())) || !works(dc_layout_parse(&target, word())))
        return;
    dc_shape shape;
    unsigned char *input = read_input(dc_mesh_group(mesh), &shape);
    dc_tensor local = {input, shape.ndim, shape.extents, NULL};
    dc_dtensor *from = NULL, *to = NULL;
    if (works(dc_dtensor_from_local(&source, type, &local, &from)) &&
        works(dc_dtensor_empty(&target, type, &to))) {
        if (bytes_of(to) > 0) /* what an earlier case left there must not pass for a result */
            memset(dc_dtensor_local(to)->data, 0xa5, bytes_of(to));
        if (works(dc_redistribute(&from, &to, 1, NULL)))
            write_output(to);
    }
    OK(dc_dtensor_destroy(from));
    OK(dc_dtensor_destroy(to));
    free(input);
}

int main(int argc, char **argv) {
    CHECK(argc == 3);
    const char *rank = getenv("RANK");
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", argv[2], rank ? rank : "0");
    questions = fopen(argv[1], "r");
    answers = fopen(path, "w");
    CHECK(questions && answers);
    dc_context *context = NULL;
    for (char kind; (kind = *word());) {
        /* A group for each case, since a failure would stick to it. */
        dc_group *group = NULL;
        if (kind == 'r' && !context)
            OK(dc_open(DC_HOST, NULL, &context));
        if (kind == 'r')
            OK(dc_group_join(context, NULL, &group));
        dc_mesh *mesh = NULL;
        if (works(read_mesh(group, &mesh)))
            (kind == 'p' ? answer_piece : kind == 'i' ? answer_rule : answer_redistribution)(mesh);
        OK(dc_mesh_destroy(mesh));
        if (group)
            (void)dc_group_destroy(group);
        fputc('\n', answers);
        CHECK(fflush(answers) == 0);
        CHECK(fscanf(questions, "%*[^\n]") != EOF);
    }
    dc_close(context);
    return fclose(questions) || fclose(answers);
}
