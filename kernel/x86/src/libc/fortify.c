/* glibc's fortified functions, which Debian's libraries call and musl lacks. Stable Rust cannot define variadic ones. */

#include <stdarg.h>
#include <stddef.h>

int vsnprintf(char *buffer, size_t size, const char *format, va_list arguments);
void *memcpy(void *to, const void *from, size_t size);
void *memmove(void *to, const void *from, size_t size);
void *memset(void *to, int byte, size_t size);
_Noreturn void __chk_fail(void);

static size_t checked(size_t size, size_t room)
{
    if (size > room)
        __chk_fail();
    return size;
}

int __vsnprintf_chk(char *buffer, size_t size, int level, size_t room, const char *format, va_list arguments)
{
    (void)level;
    return vsnprintf(buffer, checked(size, room), format, arguments);
}

int __snprintf_chk(char *buffer, size_t size, int level, size_t room, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = __vsnprintf_chk(buffer, size, level, room, format, arguments);
    va_end(arguments);
    return length;
}

void *__memcpy_chk(void *to, const void *from, size_t size, size_t room)
{
    return memcpy(to, from, checked(size, room));
}

void *__memmove_chk(void *to, const void *from, size_t size, size_t room)
{
    return memmove(to, from, checked(size, room));
}

void *__memset_chk(void *to, int byte, size_t size, size_t room)
{
    return memset(to, byte, checked(size, room));
}
