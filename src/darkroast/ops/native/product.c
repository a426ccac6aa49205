// Matrix products, blocked as in Goto and van de Geijn (2008). An operand may be the windows of
// images, one to a row, which are gathered as they are needed. That makes a convolution.
#include "kernels.h"

enum {
    ROWS = 6,  // a tile of ROWS x PANEL sums fills 12 of the 16 registers
    PANEL = 2 * LANES,
    BAND = 8 * ROWS,  // rows of a transposed A that are packed together
    MOST_ROWS = 2048,
    MOST_COLUMNS = 256,
    MOST_DEPTH = 2048,
    BLOCK = 72 * 1024,  // floats of B that stay in the second-level cache
    LINE = 16,
};

typedef struct {
    float *data;
    long batch_stride, row_stride, column_stride;
    const Images *images;  // with `window`, in place of the rest
    const Window *window;
} Matrix;

typedef struct {
    Matrix a, b, c;
    long batches, rows, columns, depth;
    long share;  // if not 0, each batch takes this much of the depth
    long accumulate;
    const float *bias;
    float slope;
} Product;

typedef struct {
    long start, count;
} Span;

INLINE float *at(const Matrix *m, long batch, long row, long column) {
    return m->data + batch * m->batch_stride + row * m->row_stride + column * m->column_stride;
}

INLINE __m256i first_lanes(long count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

// Both may write up to a vector past the end, and never read past it.
INLINE void copy(float *to, const float *from, long count) {
    if (count < LANES) {
        store(to, _mm256_maskload_ps(from, first_lanes(count)));
        return;
    }
    for (long i = 0; i < count - LANES; i += LANES) store(to + i, load(from + i));
    store(to + count - LANES, load(from + count - LANES));
}

INLINE void clear(float *to, long count) {
    for (long i = 0; i < count; i += LANES) store(to + i, splat(0));
}

// Copies a span of each of some windows, whose values run by row, column and channel.
// The images are dense. It may write up to a vector past the span.
static void gather(const Matrix *m, Span windows, Span values, float *to, long stride) {
    const Images x = *m->images;
    const Window w = *m->window;
    const long run = w.width * x.channels, row_length = x.width * x.channels;
    const long first_row = values.start / run, first_offset = values.start % run;
    const long rows = divide_up(first_offset + values.count, run);
    const long last_end = first_offset + values.count - (rows - 1) * run;
    const float *past_images = x.data + x.count * x.height * row_length;
    long column = windows.start % w.columns, row = windows.start / w.columns % w.rows;
    long image = windows.start / w.columns / w.rows;
    for (long i = 0; i < windows.count; i++) {
        const long left = (column * w.stride_x - w.pad_x) * x.channels;
        const long top = row * w.stride_y - w.pad_y + first_row;
        const float *from = pixel(&x, image, top, 0) + left;
        float *out = to + i * stride - first_offset;
        const int is_inside =
            top >= 0 && top + rows <= x.height && left >= 0 && left + run <= row_length;
        if (is_inside && from + (rows - 1) * x.row_stride + run + LANES <= past_images) {
            for (long y = 0, j = first_offset; y < rows;
                 y++, j = 0, from += x.row_stride, out += run)
                for (const long end = y + 1 < rows ? run : last_end; j < end; j += LANES)
                    store(out + j, load(from + j));
        } else {
            for (long y = 0, j = first_offset; y < rows;
                 y++, j = 0, from += x.row_stride, out += run) {
                const long end = y + 1 < rows ? run : last_end;
                const long first = most(j, -left), past = least(end, row_length - left);
                if (top + y < 0 || top + y >= x.height || first >= past) {
                    clear(out + j, end - j);
                    continue;
                }
                clear(out + j, first - j);
                copy(out + first, from + first, past - first);
                clear(out + past, end - past);
            }
        }
        if (++column == w.columns) column = 0, row++;
        if (row == w.rows) row = 0, image++;
    }
}

INLINE void transpose(const float *from, long from_stride, float *to, long to_stride) {
    UNROLLED for (int half = 0; half < LANES; half += 4) {
        Vector v[4];
        UNROLLED for (int i = 0; i < 4; i++) {
            const float *low = from + i * from_stride + half;
            v[i] = _mm256_loadu2_m128(low + 4 * from_stride, low);
        }
        Vector a = _mm256_unpacklo_ps(v[0], v[1]), b = _mm256_unpacklo_ps(v[2], v[3]);
        Vector c = _mm256_unpackhi_ps(v[0], v[1]), d = _mm256_unpackhi_ps(v[2], v[3]);
        store(to + (half + 0) * to_stride, _mm256_shuffle_ps(a, b, 0x44));
        store(to + (half + 1) * to_stride, _mm256_shuffle_ps(a, b, 0xee));
        store(to + (half + 2) * to_stride, _mm256_shuffle_ps(c, d, 0x44));
        store(to + (half + 3) * to_stride, _mm256_shuffle_ps(c, d, 0xee));
    }
}

// The spare line keeps panels out of each other's cache sets.
INLINE long panel_size(long depth) { return depth * PANEL + LINE; }

// A block of B becomes panels of depth x PANEL, filled up with zeros.
static void pack_rows(const Matrix *b, long batch, Span depth, Span columns, float *panels) {
    enum { TOGETHER = 8, STRIDE = MOST_COLUMNS + LINE };
    float gathered[TOGETHER * STRIDE];
    const long whole = columns.count / PANEL * PANEL, size = panel_size(depth.count);
    for (long k = 0; k < depth.count; k++) {
        const float *from = gathered + k % TOGETHER * STRIDE;
        if (!b->images) {
            from = at(b, batch, depth.start + k, columns.start);
        } else if (k % TOGETHER == 0) {
            Span windows = {depth.start + k, least(TOGETHER, depth.count - k)};
            gather(b, windows, columns, gathered, STRIDE);
        }
        float *to = panels + k * PANEL;
        for (long j = 0; j < whole; j += PANEL, to += size) {
            __builtin_prefetch(from + j + 4 * b->row_stride);
            store(to, load(from + j));
            store(to + LANES, load(from + j + LANES));
        }
        if (whole < columns.count) {
            clear(to, PANEL);
            copy(to, from + whole, columns.count - whole);
        }
    }
}

static void pack_columns(const Matrix *b, long batch, Span depth, Span columns, float *panels) {
    for (long j = 0; j < columns.count; j += LANES) {
        const float *from = at(b, batch, depth.start, columns.start + j);
        float *to = panels + j / PANEL * panel_size(depth.count) + j % PANEL;
        const long lanes = least(LANES, columns.count - j);
        long k = 0;
        for (; lanes == LANES && k + LANES <= depth.count; k += LANES)
            transpose(from + k, b->column_stride, to + k * PANEL, PANEL);
        for (; k < depth.count; k++)
            for (long i = 0; i < LANES; i++)
                to[k * PANEL + i] = i < lanes ? from[i * b->column_stride + k] : 0;
    }
}

// A band of a transposed A becomes slivers of depth x ROWS.
static void pack_band(const Matrix *a, long batch, Span rows, Span depth, float *slivers) {
    const long whole = rows.count / ROWS * ROWS;
    for (long k = 0; k < depth.count; k++) {
        const float *from = at(a, batch, rows.start, depth.start + k);
        float *to = slivers + k * ROWS;
        for (long i = 0; i < BAND; i += LINE) __builtin_prefetch(from + i + 8 * a->column_stride);
        for (long i = 0; i < whole; i += ROWS)
            memcpy(to + i * depth.count, from + i, ROWS * sizeof(float));
        for (long i = whole; i < rows.count; i++) to[whole * depth.count + i - whole] = from[i];
    }
}

// Where a tile's sums go, and what happens to them on the way.
typedef struct {
    float *data;
    long stride, rows, columns, adds;
    const float *bias;
    float slope;
} Tile;

INLINE void multiply_tile(const float *const a[ROWS], long a_step, const float *panel, long depth,
                          int vectors, Tile c) {
    Vector sums[ROWS][2];
    UNROLLED for (int i = 0; i < ROWS; i++) {
        sums[i][0] = sums[i][1] = splat(0);
        __builtin_prefetch(c.data + i * c.stride, 1);
        __builtin_prefetch(c.data + i * c.stride + PANEL - 1, 1);
    }
    _Pragma("GCC unroll 4") for (long k = 0; k < depth; k++) {
        const Vector b[2] = {load(panel + k * PANEL), load(panel + k * PANEL + LANES)};
        UNROLLED for (int i = 0; i < ROWS; i++) {
            const Vector value = _mm256_broadcast_ss(a[i] + k * a_step);
            UNROLLED for (int j = 0; j < vectors; j++) sums[i][j] =
                _mm256_fmadd_ps(value, b[j], sums[i][j]);
        }
    }
    UNROLLED for (int j = 0; j < vectors; j++) {
        const int is_whole = c.columns >= (j + 1) * LANES;
        const __m256i lanes = first_lanes(c.columns - j * LANES);
        const Vector bias = c.bias ? _mm256_maskload_ps(c.bias + j * LANES, lanes) : splat(0);
        UNROLLED for (int i = 0; i < ROWS; i++) {
            if (i >= c.rows) break;
            float *to = c.data + i * c.stride + j * LANES;
            Vector sum = sums[i][j] + bias;
            if (c.adds) sum += _mm256_maskload_ps(to, lanes);
            if (c.slope != 1) sum = rectify(sum, c.slope);
            if (is_whole)
                store(to, sum);
            else
                _mm256_maskstore_ps(to, lanes, sum);
        }
    }
}

// One sliver of A against every panel. `next`, if given, is the sliver to fetch meanwhile.
INLINE void multiply_sliver(const float *first, long a_stride, long a_step, const float *next,
                            const float *panels, long depth, Tile c) {
    const float *a[ROWS];
    UNROLLED for (int i = 0; i < ROWS; i++) a[i] = first + least(i, c.rows - 1) * a_stride;
    const long columns = c.columns, ahead = next ? least(depth, 256) : 0;
    const long each = divide_up(ahead, LINE * divide_up(columns, PANEL)) * LINE;
    for (long j = 0, k = 0; j < columns; j += PANEL, panels += panel_size(depth)) {
        for (const long end = least(k + each, ahead); k < end; k += LINE)
            UNROLLED for (int i = 0; i < ROWS; i++) __builtin_prefetch(next + i * a_stride + k);
        c.columns = least(PANEL, columns - j);
        if (c.columns > LANES)
            multiply_tile(a, a_step, panels, depth, 2, c);
        else
            multiply_tile(a, a_step, panels, depth, 1, c);
        c.data += PANEL;
        if (c.bias) c.bias += PANEL;
    }
}

static void multiply_block(const Product *p, long batch, Span rows, Span columns, float *scratch) {
    const Matrix *a = &p->a, *b = &p->b;
    float *panels = scratch, *slivers = scratch + BLOCK + MOST_COLUMNS + LINE;
    const long start = batch * p->share,
               end = p->share ? least(start + p->share, p->depth) : p->depth;
    const int transposed = !a->images && a->column_stride != 1;
    const long width = divide_up(p->columns, PANEL) * PANEL;
    const long deepest = transposed || width > 128 ? BLOCK / MOST_COLUMNS
                         : width > 32              ? BLOCK / 128
                                                   : MOST_DEPTH;
    const long step = divide_up(end - start, divide_up(end - start, deepest));
    for (long k = start; k < end; k += step) {
        const Span depth = {k, least(step, end - k)};
        const int last = k + step >= end;
        if (b->images || b->column_stride == 1)
            pack_rows(b, batch, depth, columns, panels);
        else
            pack_columns(b, batch, depth, columns, panels);
        for (long i = 0; i < rows.count; i += ROWS) {
            const long row = rows.start + i, left = rows.count - i;
            const Tile c = {
                at(&p->c, batch, row, columns.start),
                p->c.row_stride,
                least(ROWS, left),
                columns.count,
                p->accumulate || k > start,
                last && p->bias ? p->bias + columns.start : NULL,
                last ? p->slope : 1,
            };
            if (transposed) {
                if (i % BAND == 0)
                    pack_band(a, batch, (Span){row, least(BAND, left)}, depth, slivers);
                multiply_sliver(slivers + i % BAND * depth.count, 1, ROWS, NULL, panels,
                                depth.count, c);
                continue;
            }
            const long stride = a->images ? depth.count + LINE : a->row_stride;
            if (a->images) gather(a, (Span){row, c.rows}, depth, slivers, stride);
            const float *first = a->images ? slivers : at(a, batch, row, k);
            const float *next = a->images ? NULL : first + ROWS * stride;
            multiply_sliver(first, stride, 1, next, panels, depth.count, c);
        }
    }
}

// c = rectify(a b + bias), or c += a b.
void multiply(const Product *p) {
    const long threads = omp_get_max_threads();
    const long width = divide_up(p->columns, PANEL * divide_up(p->columns, MOST_COLUMNS)) * PANEL;
    const long across = divide_up(p->columns, width), whole = across * p->batches;
    long down = divide_up(p->rows, MOST_ROWS);
    while (whole * down % threads && whole * down < 6 * threads) down++;
    const long height = divide_up(p->rows, ROWS * down) * ROWS;
    down = divide_up(p->rows, height);
#pragma omp parallel
    {
        static __thread float scratch[BLOCK + BAND * BLOCK / MOST_COLUMNS + 1024]
            __attribute__((aligned(64)));
#pragma omp for schedule(dynamic)
        for (long task = 0; task < whole * down; task++) {
            const long column = task % across * width, row = task / across % down * height;
            const Span rows = {row, least(height, p->rows - row)};
            const Span columns = {column, least(width, p->columns - column)};
            multiply_block(p, task / across / down, rows, columns, scratch);
        }
    }
}
