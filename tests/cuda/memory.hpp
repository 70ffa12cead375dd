// The pretended GPU's memory is the CPU's own, at addresses that the CPU faults on.
constexpr unsigned long long DEVICE_MARK = 0x7D5AULL << 48;

inline unsigned long long unreachable(unsigned long long address) {
    return address ? address | DEVICE_MARK : 0;
}

// Leaves any word alone that is no such address.
inline unsigned long long reachable(unsigned long long word) {
    return word >> 48 == DEVICE_MARK >> 48 ? word ^ DEVICE_MARK : word;
}
