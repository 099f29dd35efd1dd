/* An LD_PRELOAD library that makes the regular file $V4L2_DEVICE behave as a V4L2 device.

   For capture, the file holds BUFFER_COUNT memory-mapped YUYV buffers. For output, it receives the written frames.
   Deleting the file unplugs the device. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <linux/videodev2.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define BUFFER_COUNT 4
#define BUFFER_STRIDE (8 << 20)

static unsigned width = 640, height = 480, rate = 30, sequence;

static int fail(int code) {
    errno = code;
    return -1;
}

static void describe_format(struct v4l2_pix_format *format) {
    *format = (struct v4l2_pix_format){width, height, V4L2_PIX_FMT_YUYV, V4L2_FIELD_NONE, 2 * width, 2 * width * height};
}

static void describe_buffer(struct v4l2_buffer *buffer) {
    buffer->length = buffer->bytesused = 2 * width * height;
    buffer->m.offset = buffer->index * BUFFER_STRIDE;
}

static int handle_request(unsigned request, void *argument) {
    struct v4l2_capability *capability = argument;
    struct v4l2_format *format = argument;
    struct v4l2_captureparm *parameters = &((struct v4l2_streamparm *)argument)->parm.capture;
    switch (request) {
    case VIDIOC_QUERYCAP:
        strcpy((char *)capability->driver, "v4l2 loopback");
        capability->capabilities = V4L2_CAP_VIDEO_CAPTURE | V4L2_CAP_VIDEO_OUTPUT | V4L2_CAP_STREAMING;
        return 0;
    case VIDIOC_S_FMT:
        if (format->type == V4L2_BUF_TYPE_VIDEO_OUTPUT) return 0;
        width = format->fmt.pix.width > 1280 ? 1920 : 640; /* a driver selects its nearest mode */
        height = width == 640 ? 480 : 1080;
        /* fall through */
    case VIDIOC_G_FMT:
        describe_format(&format->fmt.pix);
        return 0;
    case VIDIOC_S_PARM:
        rate = parameters->timeperframe.denominator / parameters->timeperframe.numerator;
        /* fall through */
    case VIDIOC_G_PARM:
        parameters->timeperframe = (struct v4l2_fract){1, rate};
        return 0;
    case VIDIOC_REQBUFS:
        if (((struct v4l2_requestbuffers *)argument)->count) ((struct v4l2_requestbuffers *)argument)->count = BUFFER_COUNT;
        return 0;
    case VIDIOC_DQBUF:
        usleep(1000000 / rate);
        ((struct v4l2_buffer *)argument)->index = sequence++ % BUFFER_COUNT;
        /* fall through */
    case VIDIOC_QUERYBUF:
        describe_buffer(argument);
        return 0;
    case VIDIOC_QBUF:
    case VIDIOC_STREAMON:
    case VIDIOC_STREAMOFF:
        return 0;
    }
    return fail(ENOTTY);
}

int ioctl(int descriptor, unsigned long request, ...) {
    va_list arguments;
    va_start(arguments, request);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);
    char link[64], path[4096] = "";
    const char *device = getenv("V4L2_DEVICE");
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    if (_IOC_TYPE(request) != 'V' || readlink(link, path, sizeof path - 1) < 0 || strncmp(path, device, strlen(device)))
        return ((int (*)(int, unsigned long, ...))dlsym(RTLD_NEXT, "ioctl"))(descriptor, request, argument);
    return strstr(path, " (deleted)") ? fail(ENODEV) : handle_request(request, argument);
}
